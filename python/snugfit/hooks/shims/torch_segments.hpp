#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "snugfit/snapshot.hpp"

namespace snugfit::hooks {

using c10::CachingDeviceAllocator::SegmentInfo;

/// A snapshot in PyTorch's terms: each run of adjoining regions is a segment, tiled with blocks.
template <typename PoolIdOf>
std::vector<SegmentInfo> to_segments(const Snapshot& snapshot, c10::DeviceIndex device,
                                     PoolIdOf pool_id_of) {
  const auto address_of = [](const auto& item) {
    return reinterpret_cast<std::size_t>(item.address);
  };

  std::vector<SegmentInfo> segments;
  Group group{};
  for (const RegionInfo& region : snapshot.regions) {
    if (segments.empty() || region.group != group ||
        segments.back().address + segments.back().total_size != address_of(region)) {
      SegmentInfo& segment = segments.emplace_back();
      group = region.group;
      segment.device = device;
      segment.address = address_of(region);
      segment.is_large = true;
      segment.owner_private_pool_id = pool_id_of(group);
    }
    segments.back().total_size += region.bytes;
  }

  auto block = snapshot.blocks.begin();
  for (SegmentInfo& segment : segments) {
    const std::size_t end = segment.address + segment.total_size;
    std::size_t tiled = segment.address;
    const auto leave_free_until = [&](std::size_t address) {
      if (address > tiled) segment.blocks.emplace_back().size = address - tiled;
    };
    for (; block != snapshot.blocks.end() && address_of(*block) < end; ++block) {
      if (block->state != BlockState::kLive || address_of(*block) < tiled) continue;
      leave_free_until(address_of(*block));
      auto& live = segment.blocks.emplace_back();
      live.size = std::min(block->granted_bytes, end - address_of(*block));
      live.requested_size = block->requested_bytes;
      live.allocated = live.active = true;
      segment.allocated_size += live.size;
      segment.active_size += live.size;
      segment.requested_size += live.requested_size;
      tiled = address_of(*block) + live.size;
    }
    leave_free_until(end);
  }
  return segments;
}

}  // namespace snugfit::hooks
