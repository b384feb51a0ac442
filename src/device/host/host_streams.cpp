#include "device/host/host_streams.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/address.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

/// One point for a stream's event, and one for each busy stream for the device's.
using HostEvent = std::vector<Worker::Point>;

Status wait_for_all(const HostEvent& event) {
  for (const Worker::Point& point : event) SNUGFIT_TRY(point.worker->wait(point.position));
  return {};
}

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
    // The function may wait for anything, so earlier frees must not come to depend on it.
    known_streams_of(*this).fence_before_wait(*this, stream);
    return push(stream, std::move(work));
  });
}

Status HostStreams::push(NativeStream stream, std::function<void()> work) {
  const auto worker = worker_of(stream);
  return worker ? (*worker)->push(std::move(work)) : worker.error();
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
  return new HostEvent{{*worker, (*worker)->position()}};
}

std::optional<std::uint64_t> HostStreams::stream_id(NativeStream stream) {
  const std::lock_guard lock(mutex_);
  return workers_.contains(stream) ? std::optional(to_address(stream)) : std::nullopt;
}

Result<NativeEvent> HostStreams::do_record_device_event() {
  auto event = std::make_unique<HostEvent>();
  const auto add = [&](const std::shared_ptr<Worker>& worker) {
    if (!worker) return;
    const Worker::Position position = worker->position();
    if (!worker->reached(position)) event->push_back({worker, position});
  };
  const std::lock_guard lock(mutex_);
  for (const auto& entry : workers_) add(entry.second);
  for (const auto& worker : draining_) add(worker.lock());
  return event.release();
}

Status HostStreams::do_synchronize() {
  const Result<NativeEvent> event = do_record_device_event();
  if (!event) return event.error();
  const ScopeExit release([&] { release_event(*event); });
  return synchronize_event(*event);
}

Result<bool> HostStreams::event_done(NativeEvent event) {
  if (event == nullptr) return null_argument("the event");
  const HostEvent& points = *static_cast<const HostEvent*>(event);
  return std::all_of(points.begin(), points.end(), [](const Worker::Point& point) {
    return point.worker->reached(point.position);
  });
}

Status HostStreams::wait_event(NativeStream stream, NativeEvent event) {
  if (event == nullptr) return null_argument("the event");
  const auto waiter = worker_of(stream);
  if (!waiter) return waiter.error();
  for (const Worker::Point& point : *static_cast<const HostEvent*>(event)) {
    if (point.worker == *waiter || point.worker->reached(point.position)) continue;
    SNUGFIT_TRY((*waiter)->push_wait(point));
  }
  return {};
}

Status HostStreams::synchronize_event(NativeEvent event) {
  if (event == nullptr) return null_argument("the event");
  return wait_for_all(HostEvent(*static_cast<const HostEvent*>(event)));
}

void HostStreams::release_event(NativeEvent event) noexcept {
  delete static_cast<HostEvent*>(event);
}

Status HostStreams::copy(void* to, const void* from, std::size_t bytes, CopyKind,
                         std::optional<NativeStream> stream) {
  if (bytes == 0) return {};
  if (to == nullptr || from == nullptr) return null_argument("an address of the copy");
  const auto work = [=] { std::memmove(to, from, bytes); };
  if (stream) return catching([&] { return push(*stream, work); });
  work();
  return {};
}

Status HostStreams::fill(void* to, std::uint8_t value, std::size_t bytes,
                         std::optional<NativeStream> stream) {
  if (bytes == 0) return {};
  if (to == nullptr) return null_argument("the address to fill");
  const auto work = [=] { std::memset(to, value, bytes); };
  if (stream) return catching([&] { return push(*stream, work); });
  work();
  return {};
}

}  // namespace snugfit::detail
