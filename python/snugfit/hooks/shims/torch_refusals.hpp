#pragma once

#include <algorithm>
#include <mutex>
#include <vector>

#include "torch_gpu.hpp"

namespace snugfit::hooks {

/// Tells all who listen that a request has failed for want of memory, and raises PyTorch's error.
class Refusals {
 public:
  explicit Refusals(History& history) : history_(history) {}

  void attach(caching::OutOfMemoryObserver observer) {
    const std::lock_guard lock(mutex_);
    observers_.push_back(std::move(observer));
  }

  [[noreturn]] void refuse(Gpu& gpu, const Gpu::Block& request, const Error& error) {
    const Statistics::Totals totals = gpu.with_statistics([](Statistics& statistics) {
      statistics.count_refusal();
      return statistics.totals();
    });
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(request.bytes),
                                     totals.allocated_bytes, totals.reserved_bytes,
                                     c10::Device(c10::kCUDA, gpu.index()));
    const Room room = room_at(gpu, error);
    History::Event event = gpu.event_for(History::Action::OOM, request);
    event.address = reinterpret_cast<void*>(room.free_bytes);
    history_.add(event);

    std::unique_lock lock(mutex_);
    const auto observers = observers_;  // They run Python, which may allocate.
    lock.unlock();
    for (const auto& observer : observers)
      observer(gpu.index(), request.bytes, room.total_bytes, room.free_bytes);
    // Batch-size finders look for the first sentence.
    C10_THROW_ERROR(OutOfMemoryError,
                    c10::str("CUDA out of memory. Tried to allocate ", format_bytes(request.bytes),
                             ".\nsnugfit: ", error.message()));
  }

 private:
  struct Room {
    std::size_t total_bytes;
    std::size_t free_bytes;
  };

  /// Under a limit the device is as large as that, or a snapshot would show room that there was
  /// not.
  static Room room_at(Gpu& gpu, const Error& error) {
    Room room{gpu.device().info().total_bytes, 0};
    const OutOfMemoryReport* const report = error.report();
    if (report == nullptr) {
      if (const Result<std::size_t> free = gpu.device().free_bytes()) room.free_bytes = *free;
      return room;
    }
    room.free_bytes = report->device_free_bytes.value_or(0);
    if (report->device_is_short || report->limit_is_automatic) return room;
    const std::size_t used =
        std::min(report->limit_bytes, report->held_bytes + report->shared_bytes);
    return {report->limit_bytes, std::min(room.free_bytes, report->limit_bytes - used)};
  }

  History& history_;
  std::mutex mutex_;
  std::vector<caching::OutOfMemoryObserver> observers_;
};

}  // namespace snugfit::hooks
