#include "allocator/sharing/export_server.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "allocator/sharing/exports.hpp"
#include "allocator/sharing/socket.hpp"
#include "allocator/signal.hpp"
#include "core/blocked_signals.hpp"
#include "core/caller.hpp"
#include "device/callback_list.hpp"

namespace snugfit {
namespace detail {
namespace {

/// One importer's turn, so that it cannot starve the others.
constexpr int kMostAnswersInATurn = 64;
constexpr std::chrono::seconds kLongestWaitForCallbacks{1};

using AbandonmentCallback = std::function<void(std::string_view)>;

struct AbandonmentListeners {
  std::shared_ptr<CallbackList<AbandonmentCallback>> list =
      std::make_shared<CallbackList<AbandonmentCallback>>();
};

struct ImporterHold {
  Exports::Ticket ticket = 0;
  Exports::Held block{};
  std::size_t bytes = 0;
  std::string note{};
};

struct Importer {
  LocalSocket socket;
  std::map<std::uint64_t, ImporterHold> holds;  // By import.
};

/// Fills in the pieces from `offset` on, as many as fit.
Status export_pieces(const ImporterHold& hold, std::size_t offset, ExportAnswer& answer,
                     std::vector<Descriptor>& descriptors) {
  const Address first = hold.block.address + std::min(offset, hold.bytes);
  const Address end = hold.block.address + hold.bytes;
  for (Address at = first; at < end && answer.piece_count < kPiecesPerAnswer;) {
    Result<ExportedPiece> piece = sharing_if_any(*hold.block.device)->export_piece(at);
    if (!piece && piece.error().code() == ErrorCode::kNotFound) return exported_block_is_asleep();
    if (!piece) return piece.error();
    if (at == first) answer.lead_bytes = at - piece->begin;
    answer.piece_bytes[answer.piece_count++] = piece->bytes;
    at = piece->begin + piece->bytes;
    answer.is_region = piece->descriptor.is_open() ? 0 : 1;
    answer.token = piece->token;
    if (piece->descriptor.is_open()) descriptors.push_back(std::move(piece->descriptor));
  }
  return {};
}

class ExportServer {
 public:
  Result<BlockHandle> start() {
    if (generation_ != fork_generation())
      return Error(ErrorCode::kForked, "a child that was forked after an export cannot export");
    const std::lock_guard lock(starting_);
    if (is_running_) return name_;
    name_.process = static_cast<std::uint64_t>(::getpid());
    if (::getrandom(&name_.server, sizeof name_.server, 0) < 0)
      return last_system_error("name a socket");
    listener_.emplace();
    SNUGFIT_TRY(listener_->listen(name_.socket_name()));
    events_ = Descriptor(::epoll_create1(EPOLL_CLOEXEC), {});
    SNUGFIT_TRY(watch(*listener_));
    try {
      const BlockedSignals for_the_programs_threads;
      std::thread([this] { run(); }).detach();
    } catch (const std::system_error& error) {
      return Error(ErrorCode::kIoError, std::string("cannot start a thread: ") + error.what());
    }
    is_running_ = true;
    return name_;
  }

  bool is_running() const noexcept { return is_running_ && generation_ == fork_generation(); }

  /// False if something has to be tried again later.
  bool serve() noexcept {
    if (std::exchange(is_serving_, true)) return true;
    const ScopeExit done([] { is_serving_ = false; });
    const Caller uninterrupted;
    std::vector<std::shared_ptr<Allocator>> released;  // A destructor may wait, so after the lock.
    const std::lock_guard lock(serving_);
    const Status served = catching([&]() -> Status {
      std::vector<epoll_event> ready(importers_.size() + 1);
      const int count = ::epoll_wait(events_.number(), ready.data(), std::ssize(ready), 0);
      Status accepted;
      for (const epoll_event& event : std::span(ready).first(std::max(count, 0))) {
        if (event.data.fd == listener_->number()) {
          accepted = accept();
        } else {
          hear(event.data.fd, released);
        }
      }
      return accepted;
    });
    return served.ok();
  }

  void wait_for_callbacks() noexcept {
    if (is_serving_ || is_own_thread_) return;
    const auto deadline = std::chrono::steady_clock::now() + kLongestWaitForCallbacks;
    for (std::uint64_t seen = told_.count(); untold_ > 0; seen = told_.count()) {
      if (!told_.wait_past(seen, deadline - std::chrono::steady_clock::now())) return;
    }
  }

 private:
  using Released = std::vector<std::shared_ptr<Allocator>>;

  [[noreturn]] void run() noexcept {
    is_own_thread_ = true;
    for (;;) {
      pollfd any{events_.number(), POLLIN, 0};
      ::poll(&any, 1, -1);
      if (!serve()) std::this_thread::sleep_for(Caller::kPatience);
      tell_of_abandoned_imports();
    }
  }

  /// Under no lock, and on no thread of the program's, which might hold one that a callback needs.
  void tell_of_abandoned_imports() noexcept {
    for (std::unique_lock lock(serving_); !abandoned_.empty(); lock.lock()) {
      const auto hold = abandoned_.extract(abandoned_.begin());
      lock.unlock();
      process_wide<AbandonmentListeners>().list->visit([&](const AbandonmentCallback& callback) {
        if (callback) callback(hold.mapped().note);
        return false;
      });
      --untold_;
      told_.raise();
    }
  }

  Status watch(const LocalSocket& socket) {
    epoll_event event{EPOLLIN, {.fd = socket.number()}};
    if (::epoll_ctl(events_.number(), EPOLL_CTL_ADD, socket.number(), &event) == 0) return {};
    return last_system_error("watch a socket");
  }

  Status accept() {
    auto importer = std::make_unique<Importer>();
    const Result<bool> accepted = importer->socket.accept_from(*listener_);
    if (!accepted) return accepted.error();
    // Anyone on the machine can find an abstract socket.
    if (!*accepted || !importer->socket.is_peer_the_same_user()) return {};
    const int number = importer->socket.number();
    const LocalSocket& socket =
        importers_.emplace(number, std::move(importer)).first->second->socket;
    Status watched = watch(socket);
    if (!watched) importers_.erase(number);
    return watched;
  }

  void hear(int number, Released& released) {
    Importer& importer = *importers_.at(number);
    std::vector<Descriptor> unwanted;
    for (int answers = 0;;) {
      if (released.capacity() <= released.size() + importer.holds.size())
        released.reserve(2 * (released.size() + importer.holds.size()) + 1);
      ImportQuestion question;
      const Result<bool> heard =
          importer.socket.receive(std::as_writable_bytes(std::span(&question, 1)), unwanted);
      if (!heard) break;
      if (!*heard) return;
      if (question.kind != ImportQuestion::Kind::kLetGo) {
        answer(importer, question);
        if (++answers == kMostAnswersInATurn) return;
      } else if (const auto hold = importer.holds.extract(question.import_id)) {
        released.push_back(exports().release(hold.mapped().ticket));
      }
    }
    while (!importer.holds.empty()) {
      auto hold = importer.holds.extract(importer.holds.begin());
      released.push_back(exports().release(hold.mapped().ticket));
      if (hold.mapped().note.empty()) continue;
      hold.mapped().block = {};
      abandoned_.insert(std::move(hold));
      ++untold_;
    }
    if (!is_own_thread_) {
      ::shutdown(number, SHUT_RDWR);  // It stays readable, which wakes that thread for the notes.
      return;
    }
    // Closing is not enough while a child that is about to exec has the socket too.
    ::epoll_ctl(events_.number(), EPOLL_CTL_DEL, number, nullptr);
    importers_.erase(number);
  }

  static Status add_hold(Importer& importer, const ImportQuestion& question) {
    if (importer.holds.contains(question.import_id)) return {};
    const std::string note(question.note.data(), strnlen(question.note.data(), kMaxNoteLength));
    std::map<std::uint64_t, ImporterHold> added{
        {question.import_id, {.ticket = question.ticket, .bytes = question.bytes, .note = note}}};
    Result<Exports::Held> block = exports().hold(question.ticket, question.bytes);
    if (!block) return block.error();
    added.begin()->second.block = *std::move(block);
    importer.holds.merge(added);
    return {};
  }

  /// After a failure too, the hold lasts until the importer lets go.
  static void answer(Importer& importer, const ImportQuestion& question) noexcept {
    ExportAnswer answer{.import_id = question.import_id};
    // If its socket is full, the importer is not reading, and gives up in its own time.
    const auto send = [&](std::span<const int> descriptors) -> Status {
      SNUGFIT_TRY(importer.socket.send(std::as_bytes(std::span(&answer, 1)), descriptors));
      return {};
    };
    const Status answered = catching([&]() -> Status {
      if (question.kind == ImportQuestion::Kind::kHold) SNUGFIT_TRY(add_hold(importer, question));
      const auto hold = importer.holds.find(question.import_id);
      if (hold == importer.holds.end()) return Error(ErrorCode::kNotFound, "no such import");
      std::vector<Descriptor> descriptors;
      SNUGFIT_TRY(export_pieces(hold->second, question.offset, answer, descriptors));
      std::array<int, kPiecesPerAnswer> numbers{};
      std::ranges::transform(descriptors, numbers.begin(), &Descriptor::number);
      return send(std::span(numbers).first(descriptors.size()));
    });
    if (answered) return;
    answer.error_code = static_cast<std::int64_t>(answered.error().code());
    std::string_view(answered.error().message())
        .copy(answer.error_message.data(), answer.error_message.size() - 1);
    (void)catching([&] { return send({}); });
  }

  static inline thread_local bool is_own_thread_ = false;
  static inline thread_local bool is_serving_ = false;  // A free may run the program's callbacks.

  // A forked child takes no lock.
  const std::uint64_t generation_ = fork_generation();
  std::mutex starting_;
  std::atomic<bool> is_running_{false};
  BlockHandle name_;
  std::optional<LocalSocket> listener_;
  Descriptor events_;
  std::mutex serving_;                                  // Guards the next two.
  std::map<int, std::unique_ptr<Importer>> importers_;  // By socket.
  std::multimap<std::uint64_t, ImporterHold> abandoned_;
  std::atomic<std::size_t> untold_{0};  // Those, and the ones whose callbacks are running.
  Signal told_;
};

constinit std::atomic<ExportServer*> started_server{nullptr};

}  // namespace

Result<BlockHandle> start_export_server() {
  auto& server = process_wide<ExportServer>();
  started_server = &server;
  return server.start();
}

bool hear_from_importers(Device& device) noexcept {
  ExportServer* const server = started_server;
  if (server == nullptr || !server->is_running() || sharing_if_any(device) == nullptr) return false;
  server->serve();
  return true;
}

void wait_for_abandonment_callbacks() noexcept {
  if (ExportServer* const server = started_server) server->wait_for_callbacks();
}

}  // namespace detail

Subscription on_abandoned_import(std::function<void(std::string_view note)> callback) {
  return detail::subscribe(detail::process_wide<detail::AbandonmentListeners>().list,
                           std::move(callback));
}

}  // namespace snugfit
