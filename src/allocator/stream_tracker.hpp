#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "device/captures.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// What the stream of one call comes to.
struct CallStream {
  /// Whose work the call is about: the graph's during a capture.
  const std::shared_ptr<Timeline>& user() const noexcept { return graph ? graph : timeline; }

  std::shared_ptr<Timeline> timeline;  ///< Null for none, unless the device has a default stream.
  std::shared_ptr<Timeline> graph;     ///< Set during a capture that was not announced.
  bool is_blocked = false;             ///< Another stream's capture forbids its use.
};

/// Works out, for one allocator, what work a block must wait for. Its calls may reach the driver.
///
/// A block's users are timelines. A bare one's stamp is its mark when it was last declared, or 0.
class StreamTracker {
 public:
  /// `was_announced` says whether the allocator itself was told of a stream's announced capture.
  StreamTracker(std::shared_ptr<Device> device, Captures captures,
                std::function<bool(const Timeline&)> was_announced = {});

  /// That of the calls that name no stream, or null.
  Timeline* unnamed() const noexcept { return unnamed_.get(); }
  /// Whether only finished memory will do: the host may touch the block at once, or its stream is
  /// another backend's.
  bool wants_finished_memory(const AllocationOptions& options) const noexcept;

  /// A capture may begin unannounced.
  bool may_meet_captures() const noexcept { return asks_ && device_->possible_captures() != 0; }
  /// While this is false, is_ordinary is true and no thread needs ordering.
  bool needs_a_look() const noexcept { return look_->load(std::memory_order_relaxed) != 0; }
  /// No capture has a bearing on the call. Not for a bare handle.
  bool is_ordinary(const StreamRef& stream) const noexcept;
  /// The id of the stream that a bare handle names, or kNoStreamId if a capture has a bearing.
  std::uint64_t ordinary_id(NativeStream native) const noexcept;
  /// Each thread may have a default stream of its own, so memory that one freed with no stream is
  /// not ready for the next. Call the first before such a free, the second after such an
  /// allocation.
  void note_unnamed_free() noexcept;
  void order_unnamed_allocation() noexcept;

  Result<CallStream> for_allocation(const StreamRef& stream) const;
  /// The user that record_use adds, if any.
  Result<PendingWork> declared_use(const StreamRef& stream) const;
  /// The same for a resize. One that counts as having allocated the block keeps that standing.
  Result<PendingWork> use_by_resize(const Waits& users, const StreamRef& stream) const;
  /// What `stream` has queued so far.
  Result<PendingWork> work_on(const StreamRef& stream) const;
  Result<Waits> work_at_free(const Waits& users, const StreamRef& stream) const;
  /// Of that, the unannounced graphs, as users.
  Result<Waits> graphs_at_free(const Waits& users, const StreamRef& stream) const;
  /// Adds what a user has queued so far. False if some of that can never be waited for.
  static bool add_work_so_far(Waits& waits, const PendingWork& user);

  Result<std::shared_ptr<Timeline>> timeline_of(const StreamRef& stream) const;
  /// Whether any capture that can be known of is on. Giving memory back might break it.
  bool is_any_capture_on() const noexcept;

 private:
  bool asks_about(const Timeline& timeline) const;
  Result<CallStream> resolve(const StreamRef& stream) const;
  Status add_capture_of(Waits& waits, const std::shared_ptr<Timeline>& timeline) const;

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Timeline> unnamed_;
  const bool asks_;
  const std::atomic<int>* const look_;
  const std::function<bool(const Timeline&)> was_announced_;
  std::atomic<std::uint64_t> last_unnamed_thread_;
};

}  // namespace snugfit::detail
