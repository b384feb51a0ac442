#pragma once

#include <map>
#include <set>
#include <unordered_set>

#include "core/address.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::test {

/// What an allocator's books should say, kept with none of its code. Each check throws if it fails.
class ShadowModel {
 public:
  void allocated(const BlockInfo& block, std::size_t bytes, const AllocationOptions& options);
  void freed(const void* address);
  void refused() { ++expected_.failure_count; }
  /// For a failure that may or may not count as lack of memory.
  void accept_failure_count(const Stats& stats) { expected_.failure_count = stats.failure_count; }
  void peaks_were_reset();

  void set_asleep(Group group, bool asleep);
  bool is_asleep(Group group) const { return asleep_.contains(group); }
  void group_was_released(Group group) { released_.insert(group); }

  /// A capture has used a live block, whose bytes nobody else may have while the graph lives.
  void keep_for_graph(std::uint64_t graph, const void* address);
  /// The whole group is the graph's.
  void pin(std::uint64_t graph, Group group) { pinned_groups_[graph] = group; }
  /// While it is not 0, new blocks are for this graph, which may reuse its own.
  void set_capturing(std::uint64_t graph) { capturing_ = graph; }
  void graph_died(std::uint64_t graph);

  void audit(const Snapshot& snapshot) const;
  /// The total size of the regions that live blocks and living graphs touch.
  std::size_t pinned_bytes(const Snapshot& snapshot) const;

 private:
  void audit_stats(const Stats& stats) const;
  void audit_blocks(const Snapshot& snapshot) const;
  void audit_regions(const Snapshot& snapshot) const;
  bool is_backed(const BlockInfo& block, const Snapshot& snapshot) const;
  /// Each region that shares a byte with the block.
  static std::span<const RegionInfo> regions_under(const BlockInfo& block,
                                                   const Snapshot& snapshot);

  std::map<detail::Address, BlockInfo> live_;
  std::multimap<std::uint64_t, BlockInfo> kept_;  // By graph.
  std::map<std::uint64_t, Group> pinned_groups_;
  std::uint64_t capturing_ = 0;
  std::unordered_set<std::uint64_t> ids_;
  std::set<Group> asleep_;
  std::set<Group> released_;
  Stats expected_;
};

}  // namespace snugfit::test
