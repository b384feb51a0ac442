#include "property/shadow_model.hpp"

#include <algorithm>

#include "property/expect.hpp"

namespace snugfit::test {
namespace {

using detail::Address;
using detail::to_address;

Address end_of(const BlockInfo& block) { return to_address(block.address) + block.granted_bytes; }
Address end_of(const RegionInfo& region) { return to_address(region.address) + region.bytes; }

}  // namespace

void ShadowModel::allocated(const BlockInfo& block, std::size_t bytes,
                            const AllocationOptions& options) {
  const Address address = to_address(block.address);
  expect(address != 0, "a block is at address 0");
  expect(address % std::max(options.alignment, kMinAlignment) == 0, "a block is misaligned");
  expect_equal(block.requested_bytes, bytes, "a block's requested size");
  expect(block.granted_bytes >= bytes, "a block is smaller than its request");
  expect(block.state == BlockState::kLive, "a new block is not live");
  expect(block.tag == options.tag && block.group == options.group, "a block's labels are wrong");
  expect(block.id != 0 && ids_.insert(block.id).second, "a block's id is 0 or was used before");
  const auto next = live_.lower_bound(address);
  expect((next == live_.end() || end_of(block) <= next->first) &&
             (next == live_.begin() || end_of(std::prev(next)->second) <= address),
         "two live blocks overlap");
  for (const auto& [graph, kept] : kept_) {
    const bool overlaps = to_address(kept.address) < end_of(block) && address < end_of(kept);
    expect(!overlaps || graph == capturing_, "a block was given a living graph's memory");
  }
  live_.emplace(address, block);
  ++expected_.allocation_count;
  expected_.live_bytes += bytes;
  expected_.peak_live_bytes = std::max(expected_.peak_live_bytes, expected_.live_bytes);
  expected_.largest_allocation = std::max(expected_.largest_allocation, bytes);
}

void ShadowModel::freed(const void* address) {
  expected_.live_bytes -= live_.extract(to_address(address)).mapped().requested_bytes;
}

void ShadowModel::keep_for_graph(std::uint64_t graph, const void* address) {
  kept_.emplace(graph, live_.at(to_address(address)));
}

void ShadowModel::graph_died(std::uint64_t graph) {
  kept_.erase(graph);
  pinned_groups_.erase(graph);
}

void ShadowModel::peaks_were_reset() {
  expected_.peak_live_bytes = expected_.live_bytes;
  expected_.largest_allocation = 0;
}

void ShadowModel::set_asleep(Group group, bool asleep) {
  asleep_.erase(group);
  if (asleep) asleep_.insert(group);
}

void ShadowModel::audit(const Snapshot& snapshot) const {
  audit_stats(snapshot.stats);
  audit_blocks(snapshot);
  audit_regions(snapshot);
}

void ShadowModel::audit_stats(const Stats& stats) const {
  expect_equal(stats.allocation_count, expected_.allocation_count, "allocation_count");
  expect_equal(stats.live_blocks, live_.size(), "live_blocks");
  expect_equal(stats.live_bytes, expected_.live_bytes, "live_bytes");
  expect_equal(stats.peak_live_bytes, expected_.peak_live_bytes, "peak_live_bytes");
  expect_equal(stats.largest_allocation, expected_.largest_allocation, "largest_allocation");
  expect_equal(stats.failure_count, expected_.failure_count, "failure_count");
  expect(stats.held_bytes <= stats.peak_held_bytes, "more is held than the peak");
  expect(stats.peak_held_bytes <= stats.limit_bytes, "more was held than the limit");
  expect(stats.largest_free_block <= stats.held_bytes, "a free block is larger than what is held");
}

void ShadowModel::audit_blocks(const Snapshot& snapshot) const {
  auto wanted = live_.begin();
  std::map<std::uint32_t, std::size_t> bytes_by_tag;
  Address end = 0;
  for (const BlockInfo& block : snapshot.blocks) {
    expect(to_address(block.address) >= end, "the snapshot's blocks overlap or are out of order");
    end = end_of(block);
    if (block.state != BlockState::kLive) continue;
    expect(wanted != live_.end(), "the snapshot shows a live block that is not");
    const BlockInfo& live = (wanted++)->second;
    expect(block.address == live.address && block.granted_bytes == live.granted_bytes &&
               block.requested_bytes == live.requested_bytes && block.id == live.id &&
               block.tag == live.tag && (block.group == live.group || released_.count(live.group)),
           "the snapshot misdescribes a live block");
    bytes_by_tag[block.tag.id()] += block.requested_bytes;
  }
  expect(wanted == live_.end(), "the snapshot misses a live block");
  expect_equal(snapshot.holders.size(), bytes_by_tag.size(), "the number of holders");
  for (const Holder& holder : snapshot.holders) {
    expect_equal(holder.bytes, bytes_by_tag[holder.tag.id()], "a holder's size");
  }
}

void ShadowModel::audit_regions(const Snapshot& snapshot) const {
  Address end = 0;
  std::size_t total = 0;
  for (const RegionInfo& region : snapshot.regions) {
    expect(to_address(region.address) >= end, "the snapshot's regions overlap or are out of order");
    expect(!is_asleep(region.group), "a sleeping group holds memory");
    end = end_of(region);
    total += region.bytes;
  }
  expect(total <= snapshot.stats.held_bytes, "the regions add up to more than is held");
  for (const auto& entry : live_) {
    expect(is_backed(entry.second, snapshot), "a live block is not wholly backed");
  }
  for (const auto& entry : kept_) {
    expect(is_backed(entry.second, snapshot), "a living graph's memory is not wholly backed");
  }
}

bool ShadowModel::is_backed(const BlockInfo& block, const Snapshot& snapshot) const {
  if (is_asleep(block.group)) return true;
  Address covered = to_address(block.address);
  for (const RegionInfo& region : regions_under(block, snapshot)) {
    if (to_address(region.address) <= covered) covered = end_of(region);
    expect(region.group == block.group || released_.count(block.group),
           "a block lies in the memory of another group");
  }
  return covered >= end_of(block);
}

std::span<const RegionInfo> ShadowModel::regions_under(const BlockInfo& block,
                                                       const Snapshot& snapshot) {
  const auto first = std::partition_point(
      snapshot.regions.begin(), snapshot.regions.end(),
      [&](const RegionInfo& region) { return end_of(region) <= to_address(block.address); });
  return {first, std::partition_point(first, snapshot.regions.end(), [&](const RegionInfo& region) {
            return to_address(region.address) < end_of(block);
          })};
}

std::size_t ShadowModel::pinned_bytes(const Snapshot& snapshot) const {
  std::set<const RegionInfo*> pinned;
  const auto pin_under = [&](const BlockInfo& block) {
    for (const RegionInfo& region : regions_under(block, snapshot)) pinned.insert(&region);
  };
  for (const auto& entry : live_) pin_under(entry.second);
  for (const auto& entry : kept_) pin_under(entry.second);
  for (const auto& entry : pinned_groups_) {
    for (const RegionInfo& region : snapshot.regions) {
      if (region.group == entry.second) pinned.insert(&region);
    }
  }
  std::size_t total = 0;
  for (const RegionInfo* region : pinned) total += region->bytes;
  return total;
}

}  // namespace snugfit::test
