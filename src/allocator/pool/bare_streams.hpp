#pragma once

#include <map>
#include <memory>
#include <utility>

#include "device/timeline.hpp"

namespace snugfit::detail {

/// Gives each bare handle one timeline, for as long as some block or lane refers to it.
class BareStreams {
 public:
  explicit BareStreams(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  /// Null for no stream.
  Result<std::shared_ptr<Timeline>> timeline_of(const StreamRef& stream);

 private:
  using Key = std::pair<NativeStream, std::uint64_t>;  // The thread, for a per-thread handle.

  const std::shared_ptr<Device> device_;
  std::map<Key, std::weak_ptr<Timeline>> timelines_;
  std::size_t sweep_at_ = 0;
  ForkSafeMutex mutex_{LockRank::kShard};
};

}  // namespace snugfit::detail
