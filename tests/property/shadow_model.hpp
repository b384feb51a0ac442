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

  void audit(const Snapshot& snapshot) const;
  /// The total size of the regions that live blocks touch.
  std::size_t pinned_bytes(const Snapshot& snapshot) const;

 private:
  void audit_stats(const Stats& stats) const;
  void audit_blocks(const Snapshot& snapshot) const;
  void audit_regions(const Snapshot& snapshot) const;
  /// Each region that shares a byte with the block.
  static std::span<const RegionInfo> regions_under(const BlockInfo& block,
                                                   const Snapshot& snapshot);

  std::map<detail::Address, BlockInfo> live_;
  std::unordered_set<std::uint64_t> ids_;
  std::set<Group> asleep_;
  std::set<Group> released_;
  Stats expected_;
};

}  // namespace snugfit::test
