#include "allocator/pool/inspect/inspect.hpp"
#include "allocator/tenants.hpp"

namespace snugfit::detail {
namespace {

/// The union of ranges that are added in address order.
class Cover {
 public:
  bool has(Range range) const noexcept { return !runs_.empty() && range.end <= runs_.back().end; }
  void add(Range range) {
    if (has(range)) return;
    if (runs_.empty() || runs_.back().end < range.begin)
      runs_.push_back({range.begin, range.begin});
    bytes_ += range.end - std::exchange(runs_.back().end, range.end);
  }
  std::size_t bytes() const noexcept { return bytes_; }
  std::size_t bytes_shared_with(const Cover& other) const noexcept {
    std::size_t bytes = 0;
    for (const Range& run : runs_) {
      for (auto next = std::ranges::upper_bound(other.runs_, run.begin, {}, &Range::end);
           next != other.runs_.end() && next->begin < run.end; ++next) {
        bytes += std::min(run.end, next->end) - std::max(run.begin, next->begin);
      }
    }
    return bytes;
  }

 private:
  std::vector<Range> runs_;
  std::size_t bytes_ = 0;
};

/// Follows one arena's blocks, in address order, to the memory that they keep from other use.
class Pins {
 public:
  Pins(const Memory& memory, const Arena& arena) : memory_(memory), is_paged_(arena.is_paged()) {}

  void add_live(Range block) {
    if (block.size() == 0) return;
    live_bytes_ += block.size();
    add_extents(under_live_, block);
    add_extents(under_any_, block);
    const Geometry& geometry = memory_.geometry();
    if (is_paged_) pages_.add({geometry.page_floor(block.begin), geometry.page_ceiling(block.end)});
  }
  void add_graphs(Range block) {
    graphs_.add(block);
    add_extents(under_any_, block);
  }

  void add_to(Holdings& holdings) const noexcept {
    const std::size_t among_live = graphs_.bytes_shared_with(under_live_);
    holdings.tenant.pinned_bytes += under_live_.bytes() - live_bytes_ - among_live;
    holdings.tenant.graph_bytes += under_any_.bytes() - under_live_.bytes() + among_live;
    if (is_paged_ && graphs_.bytes() == 0)
      holdings.pinned_by_large_handles += under_live_.bytes() - pages_.bytes();
  }

 private:
  void add_extents(Cover& cover, Range block) const {
    if (cover.has(block)) return;
    cover.add({memory_.extent_at(block.begin).begin, memory_.extent_at(block.end - 1).end});
  }

  const Memory& memory_;
  const bool is_paged_;
  std::size_t live_bytes_ = 0;
  Cover graphs_;
  Cover pages_;       // That live blocks touch.
  Cover under_live_;  // Whole handles or regions.
  Cover under_any_;
};

void count_arena(const Books& books, const Arena& arena, const Memory& memory, Holdings& holdings,
                 HolderTally& holders) {
  Tenant& tenant = holdings.tenant;
  Pins pins(memory, arena);
  arena.for_each_node([&](NodeId id) {
    const Node& node = books.nodes()[id];
    const Range range{node.offset, node.end()};
    if (arena.is_gap(id)) return;
    if (is_piece(node)) return pins.add_live(range);
    // A hopeless request has not looked for dead graphs, which takes no driver call.
    arena.all_work(
        id, [](Timeline& work, Stamp stamp) { return !work.is_graph() || work.poll(stamp); });
    const BlockInfo block = describe(books, id);
    if (block.state == BlockState::kLive) {
      tenant.live_bytes += block.requested_bytes;
      tenant.padding_bytes += node.size - block.requested_bytes;
      holders.add(block.tag, block.requested_bytes);
      if (node.state != kStitched) pins.add_live(range);
      return;
    }
    const bool is_kept = !arena.is_idle(id);
    if (is_kept || arena.group().is_graph) pins.add_graphs(range);
    if (is_kept || block.state != BlockState::kPending) return;
    tenant.pending_bytes += node.size;
    // A capture that was not announced makes its stream's frees impossible to wait for.
    const auto is_in_reach = [](Timeline& work, Stamp stamp) {
      return work.can_be_waited_for(stamp);
    };
    if (!arena.all_work(id, is_in_reach)) holdings.stuck_bytes += node.size;
  });
  pins.add_to(holdings);
}

}  // namespace

Holdings count_holdings(const Shards& shards, const Memory& memory, bool during_a_capture) {
  Holdings holdings;
  HolderTally holders;
  shards.read_each([&](const Books& books) {
    books.for_each_arena([&](const Arena& arena) {
      if (!arena.group().is_asleep) count_arena(books, arena, memory, holdings, holders);
    });
  });
  Tenant& tenant = holdings.tenant;
  tenant.held_bytes = memory.held_bytes();
  tenant.holders = holders.largest_first();
  if (during_a_capture) {
    tenant.graph_bytes =
        minus(tenant.held_bytes, tenant.live_bytes + tenant.padding_bytes + tenant.pinned_bytes);
  }
  return holdings;
}

}  // namespace snugfit::detail
