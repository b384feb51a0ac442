#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "snugfit/allocator.hpp"
#include "snugfit/budget.hpp"

namespace snugfit {

/// How a pool takes memory from its device.
enum class PoolMode {
  kAuto,     ///< Pages where the device maps them; otherwise regions.
  kPages,    ///< One reservation, backed on demand; idle pages are mapped where they are needed.
  kRegions,  ///< Classic plain regions, which can fragment.
};

/// Gives idle memory back from a background thread. With neither field set, only the host device
/// does: see PoolOptions::keep_host_memory.
struct ReleasePolicy {
  /// Keep no more idle bytes than this.
  std::optional<std::size_t> idle_threshold_bytes{};
  /// Release only memory that went unused this long. With a threshold alone the time starts at
  /// 100 ms, and doubles whenever released memory is soon needed again.
  std::optional<std::chrono::milliseconds> idle_time{};
};

/// For BfcAllocator::create. Most have a key in the option string too.
struct PoolOptions {
  Limit limit{};
  PoolMode mode = PoolMode::kAuto;
  /// Take the whole limit when the pool is made, or as much of it as the driver gives.
  bool preallocate = false;
  /// Unless this, `preallocate` or `release` is set, a pool of the host device gives back what went
  /// unused for a second, or for longer in a busy job that has been seen to come back for it.
  bool keep_host_memory = false;
  /// A physical handle is the limit over 2,048, and on an accelerator 64 MiB at most. This is a
  /// lower bound on it, rounded up to whole pages. 0 sets none.
  std::size_t smallest_handle_bytes = 0;
  /// An upper bound on it, in place of the 64 MiB, rounded up to whole pages. 0 sets none.
  std::size_t largest_handle_bytes = 0;
  ReleasePolicy release{};
  /// How long a request with retry_on_failure waits.
  std::chrono::milliseconds retry_time{10'000};
  Captures captures = Captures::kDetected;
  std::string name = "pool";  ///< What failure reports call it.
  /// A full pool maps scattered free memory a second time, side by side, where the device can. Off,
  /// it moves that memory, which costs driver calls on every step of a job.
  bool views = true;
};

/// Whether a group's contents are saved while it sleeps, or are unspecified when it wakes.
enum class SleepMode { kKeepContents, kDiscardContents };

/// What a GroupObserver hears. kKeep and kUnkeep are those of BfcAllocator::keep_in_place.
enum class GroupChange { kSleep, kWake, kFailedWake, kKeep, kUnkeep, kRelease };

/// Runs on the calling thread, under no lock, and may not throw. It hears of a sleep before the
/// memory goes, and of a wake if that sleep then fails. `why` goes with kFailedWake.
using GroupObserver = std::function<void(Group, GroupChange, const OutOfMemoryReport* why)>;

/// The pool: best fit with coalescing. With pages, a request succeeds whenever the physical
/// handles that live blocks touch, plus the request, fit under the limit.
class BfcAllocator : public Allocator {
 public:
  /// Builds exactly what `options` say. Unlike open_allocator, it does not read SNUGFIT_CONF.
  static Result<std::shared_ptr<BfcAllocator>> create(std::shared_ptr<Device> device,
                                                      const PoolOptions& options = {}) noexcept;

  /// kPages or kRegions.
  virtual PoolMode mode() const noexcept = 0;
  /// Why kAuto chose regions; empty otherwise.
  virtual const std::string& fallback_reason() const noexcept = 0;

  /// Makes a set of blocks that shares no physical memory with any other.
  virtual Result<Group> create_group() noexcept = 0;
  /// Ends a group or a graph; its live blocks stay valid. For a graph, `last_use` is the stream
  /// of its last replay, if that may not have finished. A group that is asleep with live blocks
  /// is refused, since nothing could wake them.
  virtual Status release_group(Group group, const StreamRef& last_use = {}) noexcept = 0;

  /// Waits for the streams that the group's blocks were allocated on or declared for, then gives
  /// its memory back and keeps its addresses. Its blocks may be freed meanwhile, but not touched.
  /// Sleeping twice does nothing. Needs pages.
  virtual Status sleep(Group group, SleepMode mode = SleepMode::kKeepContents) noexcept = 0;
  /// Fails if sleep would refuse now, and changes nothing: for groups that must sleep together.
  virtual Status check_sleep(Group group) noexcept = 0;
  /// Backs the same addresses again, or fails and leaves the group asleep.
  virtual Status wake(Group group) noexcept = 0;
  /// True from when a sleep starts to take its memory until a wake has brought all of it back.
  virtual Result<bool> is_asleep(Group group) const noexcept = 0;

  /// Announces a capture, which lets graphs share memory and lets the pool make room beforehand.
  /// Call it just before the driver's own begin-capture. The stream's allocations go to `graph`,
  /// whose memory, free or not, then stays in place until release_group. Call it again for each
  /// stream that joins the capture. Graphs may share a group if their replays never overlap.
  virtual Status begin_capture(Group graph, const StreamRef& stream) noexcept = 0;
  /// Call just after the driver's own end-capture.
  virtual Status end_capture(Group graph) noexcept = 0;
  /// Keeps an awake group's memory, free or not, in place, as a graph's is. With false, a graph's
  /// group becomes an ordinary one, so its last replay must have finished.
  virtual Status keep_in_place(Group group, bool kept) noexcept = 0;

  /// Subscribes to what happens to groups. An announced capture is a kKeep.
  virtual Subscription on_group_change(GroupObserver /*observer*/) { return {}; }

  BfcAllocator* underlying_pool() noexcept override { return this; }

 protected:
  BfcAllocator() = default;
};

}  // namespace snugfit
