#include "device/host/host_streams.hpp"

#include <atomic>
#include <cstring>

#include "core/address.hpp"
#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

struct Event {
  std::shared_ptr<Worker> worker;
  Worker::Position position = 0;
};

// Handles are never reused, so a dead one, or another device's, is always refused.
std::atomic<Address> last_stream_handle{0};

Error unknown_stream(NativeStream stream) {
  return Error(ErrorCode::kInvalidArgument,
               format_address(stream) + " is not a stream that this host device created and has");
}

Error null_argument(const char* what) {
  return Error(ErrorCode::kInvalidArgument, std::string(what) + " is null");
}

}  // namespace

Result<std::shared_ptr<Worker>> HostStreams::worker_of(NativeStream stream) {
  const std::lock_guard lock(mutex_);
  if (stream != nullptr && !workers_.contains(stream)) return unknown_stream(stream);
  std::shared_ptr<Worker>& worker = workers_[stream];
  if (!worker || worker->is_inherited()) worker = std::make_shared<Worker>();
  return worker;
}

Status HostStreams::enqueue(NativeStream stream, std::function<void()> work) noexcept {
  return catching([&]() -> Status {
    if (!work) return null_argument("the function to queue");
    const auto worker = worker_of(stream);
    return worker ? (*worker)->push(std::move(work)) : worker.error();
  });
}

Result<NativeStream> HostStreams::create_stream() {
  const NativeStream stream = to_pointer(last_stream_handle += kMinAlignment);
  const std::lock_guard lock(mutex_);
  workers_.emplace(stream, nullptr);
  // So that destroy_stream needs no memory.
  const std::size_t most = draining_.size() + workers_.size();
  if (draining_.capacity() < most) draining_.reserve(2 * most);
  return stream;
}

Status HostStreams::destroy_stream(NativeStream stream) {
  const std::lock_guard lock(mutex_);
  const auto found = workers_.find(stream);
  if (stream == nullptr || found == workers_.end()) return unknown_stream(stream);
  if (found->second) {
    found->second->close();
    std::erase_if(draining_, [](const auto& worker) { return worker.expired(); });
    draining_.push_back(found->second);
  }
  workers_.erase(found);
  return {};
}

bool HostStreams::finish_streams() noexcept {
  const bool may_wait = !Worker::runs_this_thread();
  const auto finish = [&](const std::shared_ptr<Worker>& worker) {
    if (!worker) return;
    worker->close();
    if (may_wait) (void)worker->wait(worker->position());
  };
  for (const auto& entry : workers_) finish(entry.second);
  for (const auto& worker : draining_) finish(worker.lock());
  return may_wait;
}

Result<bool> HostStreams::stream_idle(NativeStream stream) {
  const auto worker = worker_of(stream);
  if (!worker) return worker.error();
  return (*worker)->reached((*worker)->position());
}

Status HostStreams::synchronize_stream(NativeStream stream) {
  const auto worker = worker_of(stream);
  if (!worker) return worker.error();
  SNUGFIT_TRY((*worker)->wait((*worker)->position()));
  return (*worker)->take_failure();
}

Result<NativeEvent> HostStreams::record_event(NativeStream stream) {
  const auto worker = worker_of(stream);
  if (!worker) return worker.error();
  return new Event{*worker, (*worker)->position()};
}

Result<bool> HostStreams::event_done(NativeEvent event) {
  if (event == nullptr) return null_argument("the event");
  const Event& mark = *static_cast<const Event*>(event);
  return mark.worker->reached(mark.position);
}

Status HostStreams::wait_event(NativeStream stream, NativeEvent event) {
  if (event == nullptr) return null_argument("the event");
  const auto waiter = worker_of(stream);
  if (!waiter) return waiter.error();
  const Event& mark = *static_cast<const Event*>(event);
  if (mark.worker == *waiter || mark.worker->reached(mark.position)) return {};
  return (*waiter)->push([mark] { (void)mark.worker->wait(mark.position); });
}

Status HostStreams::synchronize_event(NativeEvent event) {
  if (event == nullptr) return null_argument("the event");
  const Event mark = *static_cast<const Event*>(event);
  return mark.worker->wait(mark.position);
}

void HostStreams::release_event(NativeEvent event) noexcept { delete static_cast<Event*>(event); }

Status HostStreams::copy(void* to, const void* from, std::size_t bytes, CopyKind,
                         std::optional<NativeStream> stream) {
  if (bytes == 0) return {};
  if (to == nullptr || from == nullptr) return null_argument("an address of the copy");
  const auto work = [=] { std::memmove(to, from, bytes); };
  if (stream) return enqueue(*stream, work);
  work();
  return {};
}

Status HostStreams::fill(void* to, std::uint8_t value, std::size_t bytes,
                         std::optional<NativeStream> stream) {
  if (bytes == 0) return {};
  if (to == nullptr) return null_argument("the address to fill");
  const auto work = [=] { std::memset(to, value, bytes); };
  if (stream) return enqueue(*stream, work);
  work();
  return {};
}

}  // namespace snugfit::detail
