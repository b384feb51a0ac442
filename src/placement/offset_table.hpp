#pragma once

#include <bit>
#include <cstdint>

#include "placement/block_map.hpp"

namespace snugfit::detail {

/// Finds a taken block by its offset. Chains run through the nodes' own `next`, so the table costs
/// only its buckets and inserting cannot fail.
class OffsetTable {
 public:
  OffsetTable() : buckets_(std::size_t{1} << kFirstBits) {}

  void insert(BlockMap& blocks, NodeId id) noexcept {
    NodeId& bucket = buckets_[bucket_of(blocks[id].offset)];
    blocks[id].next = bucket;
    bucket = id;
  }

  /// The link that holds the block's node, or holds kNoNode if there is no such block.
  NodeId& link_to(BlockMap& blocks, std::uint64_t offset) noexcept {
    NodeId* link = &buckets_[bucket_of(offset)];
    while (*link != kNoNode && blocks[*link].offset != offset) [[unlikely]] {
        link = &blocks[*link].next;
      }
    return *link;
  }

  NodeId find(const BlockMap& blocks, std::uint64_t offset) const noexcept {
    return const_cast<OffsetTable&>(*this).link_to(const_cast<BlockMap&>(blocks), offset);
  }

  static void erase(BlockMap& blocks, NodeId& link) noexcept { link = blocks[link].next; }

  /// Keeps chains rare: each one that is followed costs a mispredicted branch.
  void fit(BlockMap& blocks) {
    const std::size_t wanted = blocks.capacity() * (blocks.capacity() < kSparseBelow ? 4 : 2);
    if (buckets_.size() >= wanted) return;
    BookArray<NodeId> old(std::bit_ceil(wanted));
    old.swap(buckets_);
    shift_ = 64 - static_cast<unsigned>(std::countr_zero(buckets_.size()));
    for (NodeId id : old) {
      while (id != kNoNode) {
        const NodeId next = blocks[id].next;
        insert(blocks, id);
        id = next;
      }
    }
  }

 private:
  static constexpr unsigned kFirstBits = 8;
  static constexpr std::size_t kSparseBelow = 8192;

  std::size_t bucket_of(std::uint64_t offset) const noexcept {
    return (offset >> 8) * 0x9e3779b97f4a7c15 >> shift_;
  }

  BookArray<NodeId> buckets_;
  unsigned shift_ = 64 - kFirstBits;
};

}  // namespace snugfit::detail
