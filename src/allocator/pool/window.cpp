#include "allocator/pool/window.hpp"

#include <numeric>
#include <tuple>

#include "allocator/pool/runs.hpp"

namespace snugfit::detail {
namespace {

bool can_reuse(const Request& request, Reuse reuse, Timeline& other, Stamp stamp) {
  if (&other == request.timeline) return true;
  if (reuse == Reuse::kFinished || !other.can_be_waited_for(stamp)) return false;
  if (reuse == Reuse::kAfterHostWait) return true;
  return request.may_queue_a_wait && other.can_be_ordered_before(stamp) &&
         other.device().info().backend == request.timeline->device().info().backend;
}

class WindowSearch {
 public:
  WindowSearch(const PoolState& pool, const Request& request)
      : pool_(pool), request_(request), arena_(*request.arena), blocks_(arena_.shard->blocks) {
    std::size_t free_blocks = arena_.deferred.size();
    for (const Lane* lane : arena_.lanes) free_blocks += lane->set.count;
    // Runs come smallest first, so among very many the first few are as good as the best.
    if (free_blocks > BlockMap::kCrowded) runs_worth_seeing_ = 8;
  }

  /// Returns true when looking further is not worth its time.
  bool consider(const Run& run) {
    if (arena_.kind == ArenaKind::kWholeRegions) {
      consider_whole_region(run);
    } else {
      slide(run, [&](const Node& node) { return align_up(node.offset, request_.alignment); });
      // A block that ends where memory ends may need fewer new pages than one that starts there.
      if (arena_.holes->set.count > 0) {
        slide(run, [&](const Node& node) {
          const bool fits = !is_unbacked(arena_, node) && node.end() >= request_.size;
          return fits ? round_down(node.end() - request_.size, request_.alignment) : 0;
        });
      }
      if (alignment_cuts_across_pages()) {
        slide(run, [&](const Node& node) { return first_aligned_page(node); });
      }
    }
    return ++runs_seen_ >= runs_worth_seeing_ && best_ && best_->unbacked_bytes == 0;
  }

  bool consider_at(const Run& run, Address start) {
    if (start < run.range.begin || start >= run.range.end) return false;
    slide(run, [&](const Node&) { return start; });
    return true;
  }

  const std::optional<Window>& best() const { return best_; }

 private:
  /// Tries one start for each node of the run. Starts only rise, so the unbacked bytes are kept as
  /// a running sum.
  template <typename StartFor>
  void slide(const Run& run, StartFor start_for) {
    NodeId first = run.first;
    NodeId last = run.first;
    std::size_t unbacked = unbacked_size(first);
    for (NodeId id = run.first; id != blocks_[run.last].after; id = blocks_[id].after) {
      const Range block{start_for(blocks_[id]), start_for(blocks_[id]) + request_.size};
      if (block.begin < run.range.begin || block.end > run.range.end) continue;
      while (blocks_[last].end() < block.end) unbacked += unbacked_size(last = blocks_[last].after);
      for (; blocks_[first].end() <= block.begin; first = blocks_[first].after) {
        unbacked -= unbacked_size(first);
      }
      std::size_t pages = unbacked;
      if (unbacked_size(first) > 0) {
        pages -= pool_.addresses.page_floor(block.begin) - blocks_[first].offset;
      }
      if (unbacked_size(last) > 0) {
        pages -= blocks_[last].end() - pool_.addresses.page_ceiling(block.end);
      }
      offer(run, {first, block, pages});
    }
  }

  bool alignment_cuts_across_pages() const {
    return pool_.is_paged() && pool_.page_bytes % request_.alignment != 0 &&
           request_.alignment % pool_.page_bytes != 0;
  }

  /// The first aligned address may lie within a page, and cost the block one more. Gives 0 if no
  /// page of the node is aligned.
  Address first_aligned_page(const Node& node) const {
    std::size_t offsets_left = pool_.page_bytes / std::gcd(pool_.page_bytes, request_.alignment);
    for (Address at = align_up(node.offset, request_.alignment);
         at < node.end() && offsets_left > 0; at += request_.alignment, --offsets_left) {
      if (pool_.addresses.page_floor(at) == at) return at;
    }
    return 0;
  }

  void consider_whole_region(const Run& run) {
    const Range block{align_up(run.range.begin, request_.alignment), run.range.end};
    const bool whole =
        blocks_[blocks_[run.first].before].state == kWall && blocks_[run.last].after == kNoNode;
    const std::size_t slack = request_.alignment - kMinAlignment;
    if (!whole || block.begin + request_.size > block.end) return;
    if (run.range.size() > request_.size + slack + kMinAlignment) return;
    NodeId first = run.first;
    while (blocks_[first].end() <= block.begin) first = blocks_[first].after;
    offer(run, {first, {block.begin, block.begin + request_.size}, 0});
  }

  std::size_t unbacked_size(NodeId id) const {
    return is_unbacked(arena_, blocks_[id]) ? blocks_[id].size : 0;
  }

  void offer(const Run& run, const Window& window) {
    const Score score{window.unbacked_bytes, run.range.size(), window.block.begin};
    if (best_ && score >= best_score_) return;
    best_ = window;
    best_score_ = score;
  }

  using Score = std::tuple<std::size_t, std::size_t, Address>;

  const PoolState& pool_;
  const Request& request_;
  const Arena& arena_;
  const BlockMap& blocks_;
  std::optional<Window> best_;
  Score best_score_;
  std::size_t runs_seen_ = 0;
  std::size_t runs_worth_seeing_ = Shard::kNever;
};

}  // namespace

std::optional<Window> window_at(const Request& request, Address address) {
  const Arena& arena = *request.arena;
  const BlockMap& blocks = arena.shard->blocks;
  const Window window{freed_node_at(arena, address), {address, address + request.size}};
  for (NodeId id = window.first; is_freed(arena, id); id = blocks[id].after) {
    if (blocks[id].end() >= window.block.end) return window;
  }
  return std::nullopt;
}

std::optional<Window> find_window(const PoolState& pool, const Request& request, Reuse reuse,
                                  Address start) {
  const Arena& arena = *request.arena;
  const auto usable = [&](NodeId id) {
    if (stays_with_its_stream(arena, id, request.timeline)) return false;
    return (id == arena.top && id != kNoNode) ||
           all_waits(arena, id, [&](Timeline& other, Stamp stamp) {
             return can_reuse(request, reuse, other, stamp);
           });
  };
  WindowSearch search(pool, request);
  for_each_run(arena, request.size, usable, [&](const Run& run) {
    return start != 0 ? search.consider_at(run, start) : search.consider(run);
  });
  return search.best();
}

}  // namespace snugfit::detail
