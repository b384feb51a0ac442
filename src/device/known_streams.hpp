#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <utility>

#include "device/timeline.hpp"

namespace snugfit::detail {

/// Tells the streams apart that one handle names over time. kNoStreamId if the device cannot.
inline std::uint64_t lasting_id(Device& device, NativeStream native) {
  return is_either_default_stream(device, native) ? 0
                                                  : device.stream_id(native).value_or(kNoStreamId);
}

/// One device's timelines by their handles, for all its allocators. It keeps none of them alive.
class KnownStreams {
 public:
  std::shared_ptr<Timeline> add_lazy(const std::shared_ptr<Device>& device, NativeStream native);
  void remove_lazy(const Timeline& timeline) noexcept;
  /// That of the calls that name no stream. Null if the device has no default stream.
  std::shared_ptr<Timeline> unnamed(const std::shared_ptr<Device>& device);
  /// That of the stream which the handle names now.
  std::shared_ptr<Timeline> bare(const std::shared_ptr<Device>& device, NativeStream native);

  /// Call it before making a stream wait. See Timeline::fence_before_wait.
  void fence_before_wait(Device& device, NativeStream native);
  /// Asks the driver about each stream that is vouched for.
  bool any_is_capturing();
  std::size_t lazy_count();

  // Whole-device synchronizations are numbered from 1, so that one of them settles every stamp that
  // was left open before it.
  std::uint64_t begin_synchronization() noexcept { return ++begun_; }
  void end_synchronization(std::uint64_t number) noexcept { ended_ = number; }
  std::uint64_t synchronizations_begun() const noexcept { return begun_; }
  std::uint64_t synchronizations_ended() const noexcept { return ended_; }

 private:
  using BareKey = std::pair<NativeStream, std::uint64_t>;  // The thread, for a per-thread handle.
  struct Bare {
    std::weak_ptr<Timeline> timeline;
    std::uint64_t stream_id = kNoStreamId;
  };

  static BareKey key_of(const Device& device, NativeStream native) noexcept;

  std::map<std::pair<NativeStream, std::uint32_t>, std::weak_ptr<Timeline>> lazy_;  // And by slot.
  std::weak_ptr<Timeline> unnamed_;
  std::map<BareKey, Bare> bare_;
  std::size_t sweep_at_ = 0;
  std::atomic<std::uint64_t> begun_{0};
  std::atomic<std::uint64_t> ended_{0};
  ForkSafeMutex mutex_{LockRank::kShard};
};

}  // namespace snugfit::detail
