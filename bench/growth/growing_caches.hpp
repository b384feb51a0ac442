// Growth in place beside allocate-and-copy. make bench-growth and make gpu-check both run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "snugfit/device.hpp"

namespace snugfit::bench {

/// What a cache gains at a time. It does not divide a page, so that last pages are partly used.
inline constexpr std::size_t kTokenBytes = 160 * kKiB;
/// A cache that is copied starts at the limit over this, and a fixed step is as large.
inline constexpr std::size_t kStepsInTheLimit = 64;
inline constexpr std::size_t kCacheCounts[] = {1, 4};

struct GrowthFigures {
  const char* way;
  /// What the caches held when the pool first refused, over the limit.
  double share_reached = 0;

  // The rest is the cost of reaching the size that every way reaches, in a new pool.
  std::size_t common_bytes = 0;
  std::size_t copied_bytes = 0;
  std::uint64_t driver_calls = 0;
  double milliseconds = 0;
  // As multiples of growth in place.
  double calls_ratio = 0;
  double time_ratio = 0;
};

/// The caches take turns to gain a token, which is written on the device. Growth in place comes
/// first. If the device has real bytes they are all read back, and a wrong one throws.
std::vector<GrowthFigures> race_growing_caches(const std::shared_ptr<Device>& device,
                                               std::size_t limit_bytes, std::size_t caches);

struct WarmResize {
  double nanoseconds = 0;
  /// As a multiple of an allocation and its free in the same pool.
  double ratio = 0;
};

/// Times growth that needs no new page.
WarmResize time_warm_resize(const std::shared_ptr<Device>& device, std::size_t limit_bytes);

}  // namespace snugfit::bench
