#pragma once

#include <map>
#include <set>
#include <unordered_set>
#include <vector>

#include "core/address.hpp"
#include "snugfit/allocator.hpp"
#include "trace/replay/mapping_watch.hpp"

namespace snugfit::test {

/// What an allocator's books should say, kept with none of its code. Each check throws if it fails.
/// The device tells it which addresses show the same bytes.
class ShadowModel {
 public:
  /// The live blocks that are awake.
  struct Awake {
    std::size_t bytes = 0;
    std::size_t granted_bytes = 0;
    std::map<std::uint32_t, Holder> by_tag;
  };

  explicit ShadowModel(Device& device) : device_(device), mappings_(device) {}

  /// For an allocator that has mapped memory already.
  void start_from(const Snapshot& snapshot) { mappings_.add_older(snapshot); }

  void allocated(const BlockInfo& block, std::size_t bytes, const AllocationOptions& options);
  void resized(const BlockInfo& block, std::size_t bytes);
  /// Whether both were live for a moment is the allocator's business.
  void moved(const void* from, const BlockInfo& block, std::size_t bytes, const Stats& stats);
  void freed(const void* address);
  void refused() { ++expected_.failure_count; }
  /// For a failure that may or may not count as lack of memory.
  void accept_failure_count(const Stats& stats) { expected_.failure_count = stats.failure_count; }
  void peaks_were_reset();

  void set_asleep(Group group, bool asleep);
  bool is_asleep(Group group) const { return asleep_.contains(group); }
  void group_was_released(Group group) { released_.insert(group); }
  bool was_released(Group group) const { return released_.contains(group); }

  /// A capture has used a live block, whose bytes nobody else may have while the graph lives.
  void keep_for_graph(std::uint64_t graph, const void* address, std::size_t from_offset = 0);
  bool is_kept(const void* address) const;
  /// The whole group is the graph's.
  void pin(std::uint64_t graph, Group group) { pinned_groups_[graph] = group; }
  /// While it is not 0, new blocks are for this graph, which may reuse its own.
  void set_capturing(std::uint64_t graph) { capturing_ = graph; }
  void graph_died(std::uint64_t graph);

  bool has_second_address(const BlockInfo& block) const { return places_of(block).size() > 1; }

  /// Whether finished free blocks follow the block in its own region, as far as it would reach.
  static bool is_free_up_to(const BlockInfo& block, std::size_t bytes, const Snapshot& snapshot);
  static std::size_t bytes_after_in_its_region(const BlockInfo& block, const Snapshot& snapshot);

  void audit(const Snapshot& snapshot) const;
  /// The total size of the regions that live blocks and living graphs touch.
  std::size_t pinned_bytes(const Snapshot& snapshot) const;
  Awake awake() const;
  std::size_t block_alignment() const { return device_.info().block_alignment; }
  bool is_capturing() const { return capturing_ != 0; }
  bool has_graphs() const { return is_capturing() || !kept_.empty() || !pinned_groups_.empty(); }

 private:
  using Range = detail::MappingWatch::Range;

  struct Block : BlockInfo {
    detail::MappingWatch::Mappings mappings;  ///< Those under it when it was allocated.
  };

  /// The block's own addresses, and then every other place where its bytes appear.
  std::vector<Range> places_of(const BlockInfo& block) const;
  detail::MappingWatch::Mappings mappings_under(const BlockInfo& block) const;
  bool has_live_block_in(Range range) const;

  void add_live(const BlockInfo& block, std::size_t known_bytes);
  void audit_stats(const Stats& stats) const;
  void audit_blocks(const Snapshot& snapshot) const;
  void audit_regions(const Snapshot& snapshot) const;
  void audit_mappings(const Snapshot& snapshot) const;
  bool is_backed(const Block& block, const Snapshot& snapshot) const;

  const Device& device_;
  detail::MappingWatch mappings_;
  std::map<detail::Address, Block> live_;
  std::multimap<std::uint64_t, Block> kept_;  // By graph.
  std::map<std::uint64_t, Group> pinned_groups_;
  std::uint64_t capturing_ = 0;
  std::unordered_set<std::uint64_t> ids_;
  std::set<Group> asleep_;
  std::set<Group> released_;
  Stats expected_;
};

}  // namespace snugfit::test
