#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "snugfit/snapshot.hpp"

namespace snugfit::hooks {

using c10::CachingDeviceAllocator::SegmentInfo;

template <typename Item>
std::size_t address_of(const Item& item) {
  return reinterpret_cast<std::size_t>(item.address);
}

/// Addresses that have memory behind them.
struct Backed {
  std::size_t begin;
  std::size_t end;
  Group group{};
  bool is_mapped = true;
};

/// Each held byte once, by address: in a view while a live block uses it there, or else at home.
inline std::vector<Backed> backed_ranges(const Snapshot& snapshot) {
  std::vector<Backed> ranges;
  std::vector<Backed> lent;
  for (const BlockInfo& block : snapshot.blocks) {
    if (block.state != BlockState::kLive) continue;
    const std::size_t begin = address_of(block);
    const std::size_t end = begin + block.granted_bytes;
    auto alias = std::ranges::upper_bound(snapshot.aliases, begin, {}, [](const AliasInfo& each) {
      return address_of(each) + each.bytes;
    });
    for (; alias != snapshot.aliases.end() && address_of(*alias) < end; ++alias) {
      const std::size_t start = address_of(*alias);
      const auto home = reinterpret_cast<std::size_t>(alias->home);
      const Backed piece{std::max(begin, start), std::min(end, start + alias->bytes), block.group};
      ranges.push_back(piece);
      lent.push_back({home + (piece.begin - start), home + (piece.end - start)});
    }
  }
  std::ranges::sort(lent, {}, &Backed::begin);

  auto next = lent.begin();
  for (const RegionInfo& region : snapshot.regions) {
    std::size_t begin = address_of(region);
    const std::size_t end = begin + region.bytes;
    for (; next != lent.end() && next->begin < end; ++next) {
      if (begin < next->begin) ranges.push_back({begin, next->begin, region.group});
      begin = std::max(begin, next->end);
      if (next->end > end) break;  // It goes on into the next region.
    }
    if (begin < end) ranges.push_back({begin, end, region.group, region.handle.has_value()});
  }
  std::ranges::sort(ranges, {}, &Backed::begin);
  return ranges;
}

/// A snapshot in PyTorch's terms: each plain region and each run of mapped addresses is a
/// segment, tiled with blocks.
template <typename PoolIdOf>
std::vector<SegmentInfo> to_segments(const Snapshot& snapshot, c10::DeviceIndex device,
                                     PoolIdOf pool_id_of) {
  std::vector<SegmentInfo> segments;
  Group group{};
  for (const Backed& range : backed_ranges(snapshot)) {
    if (segments.empty() || range.group != group || !range.is_mapped ||
        !segments.back().is_expandable ||
        segments.back().address + segments.back().total_size != range.begin) {
      SegmentInfo& segment = segments.emplace_back();
      group = range.group;
      segment.device = device;
      segment.address = range.begin;
      segment.is_large = true;
      segment.is_expandable = range.is_mapped;
      segment.owner_private_pool_id = pool_id_of(group);
    }
    segments.back().total_size += range.end - range.begin;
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

/// NCCL registers a pool's segments by their numbers, so that every rank does so in one order.
inline void put_first(std::vector<SegmentInfo> older, std::vector<SegmentInfo>& segments) {
  std::int32_t count = 0;
  for (SegmentInfo& segment : older) segment.registration_counter = count++;
  for (SegmentInfo& segment : segments) segment.registration_counter += count;
  segments.insert(segments.begin(), older.begin(), older.end());
}

}  // namespace snugfit::hooks
