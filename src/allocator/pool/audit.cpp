#include <string>

#include "allocator/pool/inspect.hpp"
#include "allocator/pool/runs.hpp"

namespace snugfit::detail {
namespace {

/// Counts a shard's books again from its chains, and keeps the first disagreement.
class ShardAudit {
 public:
  ShardAudit(const PoolState& pool, Shard& shard) : pool_(pool), shard_(shard) {}

  const char* run(std::size_t& held_bytes) {
    for (const auto& arena : shard_.arenas) {
      check_arena(*arena);
      for (const auto& entry : arena->units) {
        if (!entry.second.asleep) held_bytes += entry.second.handle.bytes;
      }
    }
    const BlockMap& blocks = shard_.blocks;
    expect(live_blocks_ == shard_.live_blocks, "the count of live blocks is wrong");
    expect(live_bytes_ == shard_.live_bytes, "the count of live bytes is wrong");
    expect(shared_ == shard_.uses.size(), "declared uses outlive their block");
    expect(kept_ == shard_.kept.size(), "a graph keeps a block that is not there");
    expect(nodes_ + blocks.count_spares() + 1 == blocks.capacity(), "a node was lost");
    expect(shard_.watchers == pool_.watchers, "a shard would miss a watcher");
    return fault_;
  }

 private:
  void expect(bool holds, const char* fault) {
    if (!holds && fault_ == nullptr) fault_ = fault;
  }

  void check_arena(const Arena& arena) {
    std::size_t listed = 0;
    for (const Lane* lane : arena.lanes) {
      const char* fault = shard_.blocks.audit(lane->set);
      expect(fault == nullptr, fault);
      listed += lane->set.count;
    }
    free_ = deferred_ = backed_bytes_ = 0;
    for (const auto& entry : arena.spans) check_span(arena, entry.first, entry.second);
    expect(listed == free_, "a free block is in no bin");
    expect(deferred_ == arena.deferred.size(), "a deferred free has no block");
    if (!arena.is_paged())
      return expect(arena.units.size() == arena.spans.size(), "a region has no blocks");
    std::size_t mapped = 0;
    Address end = 0;
    for (const auto& [address, unit] : arena.units) {
      expect(address >= end, "two handles overlap");
      expect(unit.handle.bytes % pool_.page_bytes == 0, "a handle is not whole pages");
      expect(!unit.asleep || arena.asleep, "a handle sleeps in a waking group");
      end = address + unit.handle.bytes;
      mapped += unit.handle.bytes;
    }
    expect(mapped == backed_bytes_, "the handles and the backed blocks differ in size");
  }

  void check_span(const Arena& arena, Address begin, const Span& span) {
    const BlockMap& blocks = shard_.blocks;
    expect(pool_.addresses.shard_of(begin) == shard_.index, "a span leads to the wrong shard");
    Address end = begin;
    ++nodes_;
    for (NodeId before = span.wall, id = blocks[before].after; id != kNoNode && fault_ == nullptr;
         before = id, id = blocks[id].after) {
      const Node& node = blocks[id];
      expect(++nodes_ < blocks.capacity(), "a chain is a loop");
      expect(node.before == before && node.offset == end, "blocks do not lie end to end");
      expect(node.size % kMinAlignment == 0 && (node.size > 0 || id == arena.top),
             "a block has an impossible size");
      end = node.end();
      if (id != arena.top) check_node(arena, id);
    }
    expect(end == begin + span.bytes, "the blocks do not fill their span");
  }

  void check_node(const Arena& arena, NodeId id) {
    const Node& node = shard_.blocks[id];
    const bool has_lane = node.set() < shard_.lanes.size() && shard_.lanes[node.set()];
    expect(has_lane && shard_.lane_of(node).arena == &arena, "a block is in another arena's lane");
    if (!is_unbacked(arena, node)) {
      backed_bytes_ += node.size;
      expect(is_backed(arena, node), "a block has no memory under it");
    }
    if (node.is_free()) {
      ++free_;
    } else if (is_live(node)) {
      ++live_blocks_;
      live_bytes_ += node.size - node.padding;
      expect(shard_.live.link_to(shard_.blocks, node.offset) == id, "a live block cannot be found");
      if (node.state == kShared) shared_ += shard_.uses.count(id);
    } else {
      const bool listed =
          node.state == kKept ? shard_.kept.contains(id) : arena.deferred.contains(id);
      expect(listed, "a freed block would never return");
      ++(node.state == kKept ? kept_ : deferred_);
    }
  }

  static bool is_backed(const Arena& arena, const Node& node) {
    auto unit = arena.units.upper_bound(node.offset);
    if (unit == arena.units.begin()) return false;
    Address covered = node.offset;
    for (--unit; unit != arena.units.end() && unit->first <= covered; ++unit) {
      covered = std::max(covered, unit->first + unit->second.handle.bytes);
      if (covered >= node.end()) return true;
    }
    return false;
  }

  const PoolState& pool_;
  Shard& shard_;
  const char* fault_ = nullptr;
  std::size_t nodes_ = 0;
  std::size_t live_blocks_ = 0;
  std::size_t live_bytes_ = 0;
  std::size_t shared_ = 0;
  std::size_t kept_ = 0;
  // Of the arena at hand.
  std::size_t free_ = 0;
  std::size_t deferred_ = 0;
  std::size_t backed_bytes_ = 0;
};

}  // namespace

Status audit(const PoolState& pool) {
  const char* fault = nullptr;
  std::size_t held_bytes = pool.supply.spare_bytes();
  pool.for_each_shard([&](Shard& shard) {
    const std::lock_guard lock(shard.lock);
    if (fault == nullptr) fault = ShardAudit(pool, shard).run(held_bytes);
  });
  if (fault == nullptr && held_bytes != pool.supply.held_bytes) fault = "the held bytes are wrong";
  if (fault == nullptr && held_bytes > pool.supply.budget().used_bytes()) {
    fault = "memory is held outside the budget";
  }
  if (fault == nullptr) return {};
  return Error(ErrorCode::kCorruption, std::string("the pool's books are damaged: ") + fault);
}

}  // namespace snugfit::detail
