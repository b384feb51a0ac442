#include "allocator/sharing/exporter_link.hpp"

#include <poll.h>

#include <cstring>
#include <map>

#include "core/caller.hpp"

namespace snugfit::detail {
namespace {

struct OpenLinks {
  ForkSafeMutex mutex{LockRank::kLeaf};
  std::map<std::string, std::weak_ptr<ExporterLink>> by_name;
};

LocalSocket::Deadline deadline_after(ExporterLink::Timeout timeout) {
  constexpr ExporterLink::Timeout kLongest = std::chrono::years(1);  // So that it cannot overflow.
  return std::chrono::steady_clock::now() + std::min(timeout, kLongest);
}

}  // namespace

Result<std::shared_ptr<ExporterLink>> ExporterLink::to(const BlockHandle& handle, Timeout timeout) {
  auto& links = process_wide<OpenLinks>();
  const std::string name = handle.socket_name();
  {
    const std::lock_guard lock(links.mutex);
    std::erase_if(links.by_name, [](const auto& entry) { return entry.second.expired(); });
    if (const auto open = links.by_name.find(name); open != links.by_name.end()) {
      if (std::shared_ptr<ExporterLink> link = open->second.lock()) return link;
    }
  }
  auto link = std::make_shared<ExporterLink>();
  for (const LocalSocket::Deadline deadline = deadline_after(timeout);;) {
    const Result<bool> connected = link->socket_.connect(name);
    if (!connected && connected.error().code() == ErrorCode::kNotFound) {
      return Error(ErrorCode::kNotFound,
                   "it has ended, or runs on another machine or in another network namespace");
    }
    if (!connected) return connected.error();
    if (*connected) break;
    SNUGFIT_TRY(link->socket_.wait(0, deadline));
  }
  if (!link->socket_.is_peer_the_same_user())
    return Error(ErrorCode::kFailedPrecondition, "it belongs to another user");
  const std::lock_guard lock(links.mutex);
  links.by_name[name] = link;
  return link;
}

Status ExporterLink::send(const ImportQuestion& question, LocalSocket::Deadline deadline) {
  for (;;) {
    const Result<bool> sent = socket_.send(std::as_bytes(std::span(&question, 1)));
    if (!sent) return sent.error();
    if (*sent) return {};
    SNUGFIT_TRY(socket_.wait(POLLOUT, deadline));
  }
}

Status ExporterLink::send_unsent(LocalSocket::Deadline deadline) {
  for (;;) {
    {
      const std::lock_guard lock(unsent_mutex_);
      for (; !unsent_.empty(); unsent_.pop_back()) {
        const ImportQuestion message{ImportQuestion::Kind::kLetGo, unsent_.back()};
        const Result<bool> sent = socket_.send(std::as_bytes(std::span(&message, 1)));
        if (!sent) return sent.error();
        if (!*sent) break;
      }
      if (unsent_.empty()) return {};
    }
    SNUGFIT_TRY(socket_.wait(POLLOUT, deadline));
  }
}

Status ExporterLink::take_turn_to_ask(LocalSocket::Deadline deadline) {
  for (;;) {
    const std::uint64_t turns = turn_ended_.count();
    if (!is_asking_.exchange(true)) return {};
    SNUGFIT_TRY(LocalSocket::check_wait(deadline));
    turn_ended_.wait_past(turns, Caller::kPatience);
  }
}

Result<ExportAnswer> ExporterLink::ask(const ImportQuestion& question, Timeout timeout,
                                       std::vector<Descriptor>& descriptors) {
  const LocalSocket::Deadline deadline = deadline_after(timeout);
  SNUGFIT_TRY(take_turn_to_ask(deadline));
  const ScopeExit end_turn([&] {
    is_asking_ = false;
    turn_ended_.raise();
  });
  SNUGFIT_TRY(send_unsent(deadline));
  SNUGFIT_TRY(send(question, deadline));
  for (ExportAnswer answer;;) {
    const Result<bool> heard =
        socket_.receive(std::as_writable_bytes(std::span(&answer, 1)), descriptors);
    if (!heard) return heard.error();
    if (!*heard) SNUGFIT_TRY(socket_.wait(POLLIN, deadline));
    // Any other answer is one that came too late for its import.
    if (!*heard || answer.import_id != question.import_id) continue;
    if (answer.error_code == 0) return answer;
    answer.error_message.back() = '\0';
    return Error(static_cast<ErrorCode>(answer.error_code), answer.error_message.data());
  }
}

void ExporterLink::let_go(std::uint64_t import_id, Timeout timeout) noexcept {
  const auto deadline = deadline_after(is_stalled_ ? Timeout() : timeout);
  is_stalled_ = !catching([&] {
    {
      const std::lock_guard lock(unsent_mutex_);
      unsent_.push_back(import_id);
    }
    return send_unsent(deadline);
  });
}

}  // namespace snugfit::detail
