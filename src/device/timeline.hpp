#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/fork.hpp"
#include "core/thread_number.hpp"
#include "device/fences.hpp"
#include "snugfit/stream.hpp"

namespace snugfit::detail {

inline constexpr std::uint64_t kNoStreamId = ~std::uint64_t{0};

inline bool is_threads_default_stream(const Device& device, NativeStream native) noexcept {
  return device.info().has_default_stream && device.is_per_thread_stream(native);
}

inline bool is_either_default_stream(const Device& device, NativeStream native) noexcept {
  return device.is_default_stream(native) || is_threads_default_stream(device, native);
}

/// Device::synchronize_stream, but the caller may interrupt it.
Status wait_for_stream(const std::shared_ptr<Device>& device, NativeStream stream);

/// Tracks how far some work has come. All events and waits of the allocators live here.
///
/// Taking a stamp costs one load. The clock moves on before each event is recorded, so the event
/// covers every earlier stamp, and whatever was queued in between.
class Timeline : public std::enable_shared_from_this<Timeline> {
 public:
  enum class Kind {
    kLazy,         ///< A stream that is vouched for. An event is recorded only when someone asks.
    kWholeDevice,  ///< The same, but its events are the device's.
    /// A handle that may be used only during a call that names it. A stamp taken outside such a
    /// call stays open until the next one, or until the whole device has been waited for.
    kBare,
    kGraph,  ///< What one stream captures into one graph. It finishes when the graph dies.
  };

  Timeline(std::shared_ptr<Device> device, NativeStream native, Kind kind);
  Timeline(std::shared_ptr<Timeline> origin, std::shared_ptr<CapturedGraph> graph);
  ~Timeline();

  /// Small, never 0, and unique among living timelines.
  std::uint32_t slot() const noexcept { return slot_; }
  Device& device() const noexcept { return *device_; }
  NativeStream native() const noexcept { return native_; }
  /// Stands for this timeline in a call, without naming a bare handle.
  StreamRef ref() noexcept { return StreamRef(this, native_, false); }
  bool is_bare() const noexcept { return kind_ == Kind::kBare; }
  bool is_graph() const noexcept { return kind_ == Kind::kGraph; }
  bool is_whole_device() const noexcept { return kind_ == Kind::kWholeDevice; }
  bool is_retired() const noexcept { return retired_; }
  const std::atomic<bool>& retired() const noexcept { return retired_; }
  /// Of a graph's timeline: the stream that captured it, and the graph.
  const std::shared_ptr<Timeline>& origin() const noexcept { return origin_; }
  CapturedGraph* graph() const noexcept { return graph_.get(); }

  /// A capture on it was announced.
  bool is_capturing() const noexcept { return capturing_ > 0; }
  /// False for a graph, and if a capture stops the stamp from being fenced, also one that only the
  /// last poll ran into.
  bool can_be_waited_for(Stamp stamp) const noexcept;
  /// Whether order_before can do what wait does. The whole device's memory is never handed on like
  /// that, as its next owner need not declare its readers either.
  bool can_be_ordered_before(Stamp stamp) const noexcept;
  /// Only a later call that names the handle, or a wait for other streams too, can finish it.
  bool is_open(Stamp stamp) const noexcept {
    return is_bare() && !is_capturing() && stamp > fenced_through_;
  }
  /// Whether work can be waited for that was queued since a call last named the stream.
  bool covers_unnamed_work() const noexcept;

  const std::atomic<Stamp>& clock() const noexcept { return now_; }
  /// Covers all work queued so far, without touching the stream.
  Stamp now() noexcept;
  /// What is already known, without asking the driver.
  bool finished(Stamp stamp) const noexcept { return stamp <= finished_; }

  /// Asks the driver, without blocking. A failure or a capture reads as not finished.
  bool poll(Stamp stamp) noexcept;
  /// The same for a caller that can do without. It leaves alone another thread's stream, which may
  /// be beginning a capture, and records nothing on the default stream, where an event would make
  /// all the blocking streams wait for each other.
  bool poll_in_passing(Stamp stamp) noexcept;
  /// Records the event for `stamp` now, so that it covers no later work.
  Status fence(Stamp stamp) noexcept;
  /// The stream is about to be made to wait: fences its frees, so that they never depend on that.
  void fence_before_wait() noexcept;
  /// Blocks the host, holding no lock. The caller may interrupt it.
  Status wait(Stamp stamp) noexcept;
  /// Blocks for the stream itself.
  Status synchronize() noexcept;
  /// Makes the later work of `waiter`, a stream of `device`, wait for `stamp`.
  Status order_before(Stamp stamp, Device& device, NativeStream waiter) noexcept;
  /// When the event for `stamp` was recorded, in a process-wide order; the maximum if it was not.
  std::uint64_t age(Stamp stamp) noexcept;
  // These two give false and null if the stream may not be touched outside a call that names it.
  bool shows_a_capture();
  Result<std::shared_ptr<CapturedGraph>> ask_for_graph();

  /// A call has named the stream outside a capture.
  void note_named() noexcept {
    const std::uint64_t thread = this_thread_number();
    if (named_by_.load(std::memory_order_relaxed) != thread) named_by_ = thread;
  }
  bool was_last_named_by_this_thread() const noexcept { return named_by_ == this_thread_number(); }

  // Bare only, and only during a call that names the handle.
  /// With an id, the handle is known to name the stream that it did, so nothing needs to join.
  void set_stream_id(std::uint64_t id) noexcept { stream_id_ = id; }
  /// Whether this is the timeline of that stream, and join() would do nothing.
  bool stands_for(NativeStream native, std::uint64_t id) const noexcept {
    return stream_id_ == id && id != kNoStreamId && native_ == native && !has_open_stamp() &&
           (thread_ == 0 || thread_ == this_thread_number());
  }
  void note_default_stream_covers_it() noexcept { default_stream_covers_it_ = true; }
  /// Closes open stamps. If the handle may name a new stream, orders that after the old one.
  Status join() noexcept;
  /// Joins, records an event, and returns the stamp that it covers.
  Result<Stamp> mark() noexcept;
  Stamp last_mark() const noexcept { return fenced_through_; }

  /// Fences, then leaves the stream alone until end_capture().
  Status begin_capture() noexcept;
  void end_capture() noexcept;
  /// The Stream is dying: one last event covers every stamp, past and future.
  void retire() noexcept;

 private:
  /// How far a poll may go with the stream.
  enum class Reach { kEventsOnly, kQuery, kRecord };

  bool may_touch_stream() const noexcept;
  bool has_open_stamp() const noexcept { return open_stamp_ > fenced_through_; }
  bool poll(Stamp stamp, Reach reach) noexcept;
  Status check_device_event_is_safe(Stamp stamp);

  // These need mutex_.
  /// Null if the stamp has finished.
  Result<Fences::Fence*> fence_for(Stamp stamp);
  Stamp tick() noexcept;
  template <typename RecordEvent>
  Status record(RecordEvent record_event);
  Status record_on_stream();
  Status record_around_stream();
  Status join_old_stream();
  void leave_open(Stamp stamp) noexcept;
  void advance(Stamp finished) noexcept;

  std::atomic<Stamp> now_{1};
  std::uint32_t slot_ = 0;
  std::atomic<Stamp> finished_{0};
  std::atomic<Stamp> fenced_through_{0};
  const std::shared_ptr<Device> device_;
  const NativeStream native_;
  const Kind kind_;
  /// Whose stream a per-thread handle names; otherwise 0.
  const std::uint64_t thread_;
  std::shared_ptr<Timeline> origin_;
  std::shared_ptr<CapturedGraph> graph_;
  std::atomic<std::uint64_t> named_by_{0};
  std::atomic<bool> default_stream_covers_it_;
  std::atomic<std::uint64_t> stream_id_{kNoStreamId};
  std::atomic<bool> retired_{false};
  std::atomic<bool> seen_capturing_{false};
  std::atomic<int> capturing_{0};  // Several pools may be told of one capture.
  bool fenced_before_capture_ = false;
  std::atomic<Stamp> open_stamp_{0};
  std::uint64_t synchronizations_before_open_ = 0;
  Fences fences_;
  ForkSafeMutex mutex_{LockRank::kTimeline};
};

/// Work that must finish before memory is reused. The default is no work.
struct PendingWork {
  std::shared_ptr<Timeline> timeline;
  Stamp stamp = 0;

  bool finished() const noexcept { return !timeline || timeline->finished(stamp); }
  bool poll() const noexcept { return !timeline || timeline->poll(stamp); }
  Status wait() const noexcept { return timeline ? timeline->wait(stamp) : Status(); }
};

using Waits = std::vector<PendingWork>;

/// Adds work to a list that keeps one entry a timeline.
void add_wait(Waits& waits, Timeline& timeline, Stamp stamp);
/// Makes a long list keep one entry a timeline.
void merge_waits(Waits& waits) noexcept;

}  // namespace snugfit::detail
