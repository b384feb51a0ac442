#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/fork.hpp"
#include "snugfit/stream.hpp"

namespace snugfit::detail {

/// A point in one stream's work. 0 is before all of it.
using Stamp = std::uint64_t;

/// Tracks how far one stream's work has come. All events and waits of the allocators live here.
///
/// The timeline of a Stream is lazy: taking a stamp costs one load, and an event is recorded only
/// when someone asks about it, so that event also covers whatever was queued in between. The
/// timeline of a bare handle never touches the handle except in join() and mark().
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  enum class Kind { kLazy, kBare };

  Timeline(std::shared_ptr<Device> device, NativeStream native, Kind kind);
  ~Timeline();

  /// Small, never 0, and unique among living timelines.
  std::uint32_t slot() const noexcept { return slot_; }
  Device& device() const noexcept { return *device_; }
  bool is_bare() const noexcept { return kind_ == Kind::kBare; }
  bool is_retired() const noexcept { return retired_; }
  bool is_capturing() const noexcept { return capturing_ > 0; }
  /// False during a capture, also one that was not announced but that the last poll ran into.
  bool can_be_waited_for() const noexcept { return !is_capturing() && !seen_capturing_; }

  /// Covers all work queued so far; for a bare handle, all before the last mark().
  Stamp now() const noexcept { return now_; }
  const std::atomic<Stamp>& clock() const noexcept { return now_; }
  /// What is already known, without asking the driver.
  bool finished(Stamp stamp) const noexcept { return stamp <= finished_; }

  /// Asks the driver, without blocking. A failure or a capture reads as not finished.
  bool poll(Stamp stamp) noexcept;
  /// Records the event for `stamp` now, so that it covers no later work.
  Status fence(Stamp stamp) noexcept;
  /// Blocks the host, holding no lock.
  Status wait(Stamp stamp) noexcept;
  /// Makes the later work of `waiter`, a stream of `device`, wait for `stamp`.
  Status order_before(Stamp stamp, Device& device, NativeStream waiter) noexcept;
  /// When the event for `stamp` was recorded, in a process-wide order; the maximum if it was not.
  std::uint64_t age(Stamp stamp) noexcept;

  /// Bare only. The handle may name a new stream by now, so order it after the old one's marks.
  Status join() noexcept;
  /// Bare only. Joins, records an event and advances now().
  Status mark() noexcept;

  /// Fences, then leaves the stream alone until end_capture().
  Status begin_capture() noexcept;
  void end_capture() noexcept;
  /// The Stream is dying: one last event covers every stamp, past and future.
  void retire() noexcept;

 private:
  struct Event;
  struct Fence {
    Stamp covers;
    std::uint64_t age;
    std::shared_ptr<Event> event;
  };

  // These need mutex_.
  Result<std::shared_ptr<Event>> event_for(Stamp stamp);
  Status record(Stamp covers);
  Status join_locked();
  void advance(Stamp finished) noexcept;

  std::atomic<Stamp> now_;
  std::uint32_t slot_ = 0;
  std::atomic<Stamp> finished_{0};
  const std::shared_ptr<Device> device_;
  const NativeStream native_;
  const Kind kind_;
  std::atomic<bool> retired_{false};
  std::atomic<bool> seen_capturing_{false};
  std::atomic<int> capturing_{0};  // Several pools may be told of one capture.
  std::vector<Fence> fences_;      // Oldest first.
  ForkSafeMutex mutex_{LockRank::kTimeline};
};

/// Work that must finish before memory is reused. The default is no work.
struct PendingWork {
  std::shared_ptr<Timeline> timeline;
  Stamp stamp = 0;

  /// What `stream` has queued so far, fenced at once unless it is capturing. A bare handle is
  /// taken to be `device`'s.
  static Result<PendingWork> on(const std::shared_ptr<Device>& device,
                                const StreamRef& stream) noexcept;

  bool finished() const noexcept { return !timeline || timeline->finished(stamp); }
  bool poll() const noexcept { return !timeline || timeline->poll(stamp); }
  Status wait() const noexcept { return timeline ? timeline->wait(stamp) : Status(); }
};

}  // namespace snugfit::detail
