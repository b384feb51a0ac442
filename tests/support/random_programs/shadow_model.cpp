#include "support/random_programs/shadow_model.hpp"

#include <algorithm>

#include "support/random_programs/expect.hpp"

namespace snugfit::test {
namespace {

using detail::Address;
using detail::to_address;
using Mappings = detail::MappingWatch::Mappings;
using Range = detail::MappingWatch::Range;

Range range_of(const BlockInfo& block) { return {to_address(block.address), block.granted_bytes}; }
Range range_of(const RegionInfo& region) { return {to_address(region.address), region.bytes}; }
Range range_of(const AliasInfo& alias) { return {to_address(alias.address), alias.bytes}; }

template <typename Item>
Address end_of(const Item& item) {
  return to_address(item.address) + range_of(item).bytes;
}

std::size_t shared_bytes(Range one, Range other) {
  const Address start = std::max(one.start, other.start);
  return std::max(start, std::min(one.start + one.bytes, other.start + other.bytes)) - start;
}

/// Those of a snapshot's blocks, regions or aliases that have an address in the range.
template <typename Item>
std::span<const Item> items_in(Range range, const std::vector<Item>& items) {
  const auto first = std::partition_point(
      items.begin(), items.end(), [&](const Item& item) { return end_of(item) <= range.start; });
  return {first, std::partition_point(first, items.end(), [&](const Item& item) {
            return to_address(item.address) < range.start + range.bytes;
          })};
}

BlockInfo part_from(BlockInfo block, std::size_t offset) {
  offset = std::min(offset, block.granted_bytes);
  block.address = detail::to_pointer(to_address(block.address) + offset);
  block.granted_bytes -= offset;
  return block;
}

bool are_equal(const Mappings& left, const Mappings& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](auto& a, auto& b) {
    return a.first == b.first && a.second.value == b.second.value &&
           a.second.bytes == b.second.bytes;
  });
}

}  // namespace

void ShadowModel::allocated(const BlockInfo& block, std::size_t bytes,
                            const AllocationOptions& options) {
  const Address address = to_address(block.address);
  expect(address != 0, "a block is at address 0");
  expect(address % std::max(options.alignment, block_alignment()) == 0, "a block is misaligned");
  expect_equal(block.requested_bytes, bytes, "a block's requested size");
  expect(block.granted_bytes >= bytes, "a block is smaller than its request");
  expect(block.state == BlockState::kLive, "a new block is not live");
  expect(block.tag == options.tag && block.group == options.group, "a block's labels are wrong");
  expect(block.id != 0 && ids_.insert(block.id).second, "a block's id is 0 or was used before");
  expect_equal(block.max_bytes, options.max_bytes, "a block's max_bytes");
  add_live(block, 0);
  ++expected_.allocation_count;
}

void ShadowModel::add_live(const BlockInfo& block, std::size_t known_bytes) {
  const Address address = to_address(block.address);
  // An empty block has its first address to itself all the same.
  expect(!live_.contains(address) && !has_live_block_in(range_of(block)),
         "two live blocks overlap");
  // First, since a block could hold the same bytes twice.
  live_.emplace(address, Block{block, mappings_under(block)});
  const std::vector<Range> places = places_of(block);
  for (std::size_t index = 1; index < places.size(); ++index) {
    expect(!has_live_block_in(places[index]), "live blocks overlap through a second address");
  }
  for (const Range place : places_of(part_from(block, known_bytes))) {
    for (const auto& [graph, kept] : kept_) {
      expect(shared_bytes(place, range_of(kept)) == 0 || graph == capturing_,
             "a block was given a living graph's memory");
    }
  }
  expected_.live_bytes += block.requested_bytes;
  expected_.peak_live_bytes = std::max(expected_.peak_live_bytes, expected_.live_bytes);
  expected_.largest_allocation = std::max(expected_.largest_allocation, block.requested_bytes);
}

void ShadowModel::resized(const BlockInfo& block, std::size_t bytes) {
  const Block old = live_.at(to_address(block.address));
  expect_equal(block.requested_bytes, bytes, "a resized block's size");
  expect(block.granted_bytes >= bytes && block.id == old.id && block.tag == old.tag &&
             block.max_bytes == old.max_bytes,
         "a resize changed more than the size");
  BlockInfo common = old;
  common.granted_bytes = std::min(old.granted_bytes, block.granted_bytes);
  for (const auto& [address, handle] : mappings_under(common)) {
    expect(old.group != Group{} ||
               (old.mappings.contains(address) && old.mappings.at(address).value == handle.value),
           "a resize replaced the memory under a block");
  }
  if (bytes == old.requested_bytes) return;
  freed(block.address);
  const std::size_t largest = expected_.largest_allocation;
  add_live(block, old.granted_bytes);
  if (bytes < old.requested_bytes) expected_.largest_allocation = largest;
}

void ShadowModel::moved(const void* from, const BlockInfo& block, std::size_t bytes,
                        const Stats& stats) {
  const Block old = live_.at(to_address(from));
  expect(block.requested_bytes == bytes && block.tag == old.tag && block.group == old.group,
         "a block that moved has lost its size or its labels");
  freed(from);
  add_live(block, 0);
  expect(stats.peak_live_bytes <=
             std::max(expected_.peak_live_bytes, expected_.live_bytes + old.requested_bytes),
         "a move raised the peak too far");
  expected_.peak_live_bytes = std::max(expected_.peak_live_bytes, stats.peak_live_bytes);
  expect(stats.allocation_count - expected_.allocation_count <= 1, "a move counts more than once");
  expected_.allocation_count = stats.allocation_count;
}

std::size_t ShadowModel::bytes_after_in_its_region(const BlockInfo& block,
                                                   const Snapshot& snapshot) {
  const auto regions = items_in(range_of(block), snapshot.regions);
  if (regions.empty() || block.granted_bytes == 0) return 0;
  return end_of(regions.back()) - to_address(block.address) - block.requested_bytes;
}

bool ShadowModel::is_free_up_to(const BlockInfo& block, std::size_t bytes,
                                const Snapshot& snapshot) {
  if (bytes - block.requested_bytes > bytes_after_in_its_region(block, snapshot)) return false;
  Address end = end_of(block);
  for (const BlockInfo& next :
       items_in({end, detail::minus(bytes, block.granted_bytes)}, snapshot.blocks)) {
    if (next.state == BlockState::kFree && to_address(next.address) == end) end = end_of(next);
  }
  return end >= to_address(block.address) + bytes;
}

void ShadowModel::freed(const void* address) {
  expected_.live_bytes -= live_.extract(to_address(address)).mapped().requested_bytes;
}

void ShadowModel::keep_for_graph(std::uint64_t graph, const void* address,
                                 std::size_t from_offset) {
  const BlockInfo part = part_from(live_.at(to_address(address)), from_offset);
  if (part.granted_bytes > 0) kept_.emplace(graph, Block{part, mappings_under(part)});
}

bool ShadowModel::is_kept(const void* address) const {
  return std::ranges::any_of(kept_,
                             [&](const auto& entry) { return entry.second.address == address; });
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
  audit_mappings(snapshot);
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
  expect(stats.largest_free_block <= stats.held_bytes, "a free block is larger than what is held");
}

void ShadowModel::audit_blocks(const Snapshot& snapshot) const {
  auto wanted = live_.begin();
  std::map<std::uint32_t, std::size_t> bytes_by_tag;
  Address end = 0;
  for (const BlockInfo& block : snapshot.blocks) {
    expect(to_address(block.address) >= end, "the snapshot's blocks overlap or are out of order");
    end = end_of(block);
    for (const Range alias : mappings_.aliases_of(range_of(block))) {
      expect(items_in(alias, snapshot.blocks).empty(),
             "the snapshot's blocks show some bytes twice");
    }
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

void ShadowModel::audit_mappings(const Snapshot& snapshot) const {
  if (!device_.info().maps_handles_twice) {
    return expect(snapshot.aliases.empty(), "the snapshot has aliases that the device cannot map");
  }
  std::size_t aliased_bytes = 0;
  for (const RegionInfo& region : snapshot.regions) {
    Mappings told;
    if (region.handle) told[to_address(region.address)] = {*region.handle, region.bytes};
    expect(are_equal(told, mappings_.under(range_of(region))), "a region names the wrong handle");
    for (const Range alias : mappings_.aliases_of(range_of(region))) {
      expect(items_in(alias, snapshot.regions).empty(), "two regions are the same memory");
      expect(!items_in(alias, snapshot.aliases).empty(), "the snapshot misses an alias");
      aliased_bytes += alias.bytes;
    }
  }
  Address end = 0;
  std::size_t listed_bytes = 0;
  for (const AliasInfo& alias : snapshot.aliases) {
    const Address address = to_address(alias.address);
    expect(address >= end, "the snapshot's aliases overlap or are out of order");
    end = address + alias.bytes;
    listed_bytes += alias.bytes;
    Mappings told;
    for (const RegionInfo& region :
         items_in({to_address(alias.home), alias.bytes}, snapshot.regions)) {
      told[address + (to_address(region.address) - to_address(alias.home))] = {
          region.handle.value_or(0), region.bytes};
    }
    expect(are_equal(told, mappings_.under(range_of(alias))), "an alias names the wrong home");
  }
  expect_equal(listed_bytes, aliased_bytes, "the size of the snapshot's aliases");
}

bool ShadowModel::is_backed(const Block& block, const Snapshot& snapshot) const {
  if (is_asleep(block.group)) return true;
  std::size_t covered = 0;
  for (const Range place : places_of(block)) {
    for (const RegionInfo& region : items_in(place, snapshot.regions)) {
      covered += shared_bytes(place, range_of(region));
      expect(region.group == block.group || released_.count(block.group),
             "a block lies in the memory of another group");
    }
  }
  if (covered < block.granted_bytes) return false;
  // A group wakes with new handles.
  expect(block.group != Group{} || are_equal(block.mappings, mappings_under(block)),
         "the memory under a block was replaced");
  return true;
}

std::vector<Range> ShadowModel::places_of(const BlockInfo& block) const {
  if (block.granted_bytes == 0) return {};
  std::vector<Range> places = mappings_.aliases_of(range_of(block));
  places.insert(places.begin(), range_of(block));
  return places;
}

Mappings ShadowModel::mappings_under(const BlockInfo& block) const {
  return block.granted_bytes > 0 ? mappings_.under(range_of(block)) : Mappings();
}

bool ShadowModel::has_live_block_in(Range range) const {
  const auto after = live_.lower_bound(range.start + range.bytes);
  return after != live_.begin() && end_of(std::prev(after)->second) > range.start;
}

ShadowModel::Awake ShadowModel::awake() const {
  Awake awake;
  for (const auto& [address, block] : live_) {
    if (is_asleep(block.group)) continue;
    awake.bytes += block.requested_bytes;
    awake.granted_bytes += block.granted_bytes;
    awake.by_tag[block.tag.id()].bytes += block.requested_bytes;
    ++awake.by_tag[block.tag.id()].blocks;
  }
  return awake;
}

std::size_t ShadowModel::pinned_bytes(const Snapshot& snapshot) const {
  std::set<const RegionInfo*> pinned;
  const auto pin_under = [&](const BlockInfo& block) {
    for (const Range place : places_of(block)) {
      for (const RegionInfo& region : items_in(place, snapshot.regions)) pinned.insert(&region);
    }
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
