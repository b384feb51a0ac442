#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "allocator/pool/books/nodes.hpp"
#include "allocator/pool/books/request.hpp"
#include "allocator/pool/policy/window.hpp"

namespace snugfit::detail {

enum class ArenaKind {
  kSmall,
  kLarge,
  kShareable,  ///< A plain region for each block.
  kGrowable,   ///< A reservation for each block, which no other block lies in.
};

struct ArenaId {
  Group group{};
  ArenaKind kind = ArenaKind::kLarge;
};

/// What holds for all the arenas of a group.
struct GroupState {
  bool is_graph = false;  ///< A living graph uses its addresses, free or not.
  bool is_asleep = false;
  bool is_released = false;
  PendingWork last_replay;  ///< Of a released graph.
};

/// What a search found, as plain values for the policy.
struct Survey {
  void clear() noexcept {
    pieces.clear();
    nodes.clear();
    runs.clear();
    behind_waits.clear();
  }

  std::vector<Piece> pieces;        ///< For best_window(), and empty in a search for views.
  std::vector<NodeId> nodes;        ///< In the same order.
  std::vector<Range> runs;          ///< Every run that was walked, short ones too.
  std::vector<Range> behind_waits;  ///< For views: the nodes with another stream's unfinished work.
};

/// Addresses that are set aside, so that the driver can be called about them without the shard's
/// lock. The arena that made a claim must end it, once.
struct Claim {
  std::size_t missing_bytes() const noexcept {
    std::size_t bytes = 0;
    for (const Range& gap : gaps) bytes += gap.size();
    return bytes;
  }

  ArenaId arena;
  Range block;
  Range range;  ///< The block, and the rest of each page of a gap that it touches.
  NodeId last = kNoNode;
  std::vector<Range> gaps{};
  Waits waits{};                 ///< The unfinished work on it, one entry a timeline.
  std::size_t hidden_bytes = 0;  ///< Of the arena's, which it has taken in place of gaps.
};

/// A block in a view. Its node stands for the addresses, and its pieces for the bytes.
struct Stitched {
  NodeId block = kNoNode;
  std::vector<NodeId> pieces;
};

/// Blocks that share physical memory with no others, and the addresses between them. Every byte
/// that is not live or claimed lies in a lane: a stream's, or one of the arena's own four.
class Arena {
 public:
  Arena(Nodes& nodes, const Geometry& geometry, ArenaId id, const GroupState& group);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  ArenaId id() const noexcept { return id_; }
  const GroupState& group() const noexcept { return group_; }
  const Nodes& nodes() const noexcept { return nodes_; }
  bool is_paged() const noexcept {
    return geometry_.is_paged() && id_.kind != ArenaKind::kShareable;
  }

  // Lanes and frees: arena.cpp

  /// Frees a taken node into a lane. It is static so that the warm path need not load the arena.
  [[gnu::always_inline]] static void give(Nodes& nodes, Lane& lane, NodeId id,
                                          Stamp stamp) noexcept {
    id = nodes.give(lane.set, id, stamp);
    if (!nodes[id].mark || lane.is_dormant) [[unlikely]]
      lane.arena->note_free(lane, id);
  }
  /// With no timeline, the lane of memory that is ready for anyone.
  Lane& lane_for(Timeline* timeline);
  bool has_several_takers() const noexcept { return uses_several_lanes_; }
  /// Takes a block from the request's own lane, or gives kNoNode.
  NodeId take_from(Lane& lane, const Request& request);
  /// Does all that can fail of freeing a taken node after `waits`, and once `graphs` calls of
  /// stop_keeping() have come. One of the next two must follow.
  void prepare_free(NodeId id, const Waits& waits, unsigned graphs);
  void cancel_free(NodeId id) noexcept;
  /// True if one lane stands for all the waits.
  bool free(NodeId id, const Waits& waits) noexcept;
  /// The memory under a taken node has gone elsewhere.
  void free_as_gap(NodeId id) noexcept;
  void add_wait_to_kept(NodeId id, const PendingWork& work);
  void stop_keeping(NodeId id) noexcept;

  // Work that finishes: settle.cpp

  /// Takes the blocks in `range` out of their streams' lanes until their work has finished. A merge
  /// keeps the later stamp, so a busy stream that reuses the edge of a free block would otherwise
  /// keep all of it pending for ever.
  void defer(NodeId first, Range range);
  /// Adds the work to ask the driver about before settle(), but for that of `except`.
  void add_work_to_poll(Waits& waits, const Timeline* except, Depth depth);
  /// The same before remove_spent_lanes(), for streams that have no free blocks.
  void add_work_of_dead_streams(Waits& waits) const;
  /// Moves blocks whose work is known to have finished to where they are found at once.
  void settle(Depth depth) noexcept;
  /// Removes the lanes of dead streams, dead graphs and bare handles that no block refers to.
  void remove_spent_lanes();

  // Addresses: arena.cpp

  /// A paged arena gets addresses with no memory; any other gets a region, for `stream`.
  void add_span(Range range, Timeline* stream);
  std::vector<Range> spans() const;
  std::size_t span_bytes() const noexcept { return span_bytes_; }
  /// Of the newest span.
  std::size_t last_span_bytes() const noexcept { return last_span_bytes_; }
  std::size_t largest_gap() const noexcept;
  /// Gives up half of the addresses that it has never reached, and returns the shortened span.
  std::optional<Range> shorten() noexcept;
  bool has_memory() const noexcept { return backed_bytes_ > 0; }
  /// The node that holds `address`, or kNoNode. It walks from `near`, if that is in the same span.
  NodeId node_at(Address address, NodeId near = kNoNode) const noexcept;

  // Searches: survey.cpp

  /// Lists runs that are long enough for the request, and that it may use.
  void survey(const Request& request, Reuse reuse, Depth depth, Survey& survey);
  /// Adds the nodes of the largest free blocks that the request may use, some of them twice.
  void add_largest_free(const Request& request, Depth depth, Survey& survey);
  /// Whether the node is free, or a gap, and the request may have it.
  bool is_usable(NodeId id, const Request& request, Reuse reuse) const;
  /// Whether a bounded survey may miss other streams' finished blocks.
  bool hides_blocks_from(const Timeline* stream) const noexcept;
  /// Whether one lane takes all its blocks, and the stream's own has all its free memory.
  bool has_room_only_for(const Timeline* stream) const noexcept;
  std::size_t cost_of_whole_search() const noexcept;
  /// The node that holds the first byte of `range`, or kNoNode if a live block or a graph touches
  /// it. `near` overlaps it.
  NodeId check_idle(NodeId near, Range range) const noexcept;
  /// The unfinished work on the free blocks in `range`, one entry a timeline.
  Waits work_in(NodeId first, Range range) const;

  // Claims: claims.cpp

  /// Whether all of `block` lies in free nodes or gaps from `first` on, none another graph's.
  bool can_claim(NodeId first, Range block, const Request& request) const noexcept;
  /// Whether the node after a live block has `bytes` for it, with nothing to map or wait for.
  bool can_grow_in_lane(NodeId block, std::size_t bytes, const Request& request) const;
  /// Needs two spare nodes.
  void grow_in_lane(NodeId block, std::size_t bytes) noexcept;
  /// `first` holds the first byte of `block`, and all of it is free or a gap.
  Claim claim(NodeId first, Range block);
  /// Takes the best fit among the other lanes, if no stream needs asking first. Or gives kNoNode.
  NodeId take_from_others(Lane& lane, const Request& request);
  /// The first `bytes` of the addresses that it has never reached, if there are so many.
  std::optional<Claim> claim_top(std::size_t bytes);
  void put_back(const Claim& claim) noexcept;
  // For these four its gaps have memory now, and its work has finished or is waited for.
  NodeId end_as_block(const Claim& claim, Lane& lane) noexcept;
  NodeId end_as_piece(const Claim& claim) noexcept;
  void end_as_free(const Claim& claim) noexcept {
    end_in(claim, only_lane_in_use_ != nullptr ? *only_lane_in_use_ : ready_);
  }
  void end_as_parked(const Claim& claim) noexcept { end_in(claim, parked_); }
  /// Its memory has gone. In an arena of regions it is a whole one.
  void end_as_gap(const Claim& claim) noexcept;

  /// The claim follows the block, which takes it in.
  void end_as_growth(const Claim& claim, NodeId block, Lane& lane) noexcept;
  /// As put_back(), but its gaps have memory now.
  void put_back_filled(const Claim& claim) noexcept;

  // Growable blocks: growable.cpp

  /// Where a new block would start in a span that has none, and all of which it may use. Or 0.
  Address find_vacancy(const Request& request, std::size_t most_bytes) const;
  /// A taken node of no bytes, at the start of a vacant span.
  NodeId add_empty_block(Address address, const Lane& lane);
  void occupy(Address block, std::size_t max_bytes) noexcept;
  void vacate(Address block) noexcept;
  /// 0 for a block of any other kind of arena.
  std::size_t max_bytes_of(Address block) const noexcept {
    return id_.kind == ArenaKind::kGrowable ? span_at(block)->second.max_bytes : 0;
  }
  Range span_around(Address address) const noexcept {
    return {span_at(address)->first, span_at(address)->first + span_at(address)->second.bytes};
  }
  std::size_t vacancies() const noexcept { return vacant_.size(); }
  /// The vacant spans that have no memory.
  std::vector<Range> empty_spans() const;
  void remove_empty_span(Range span) noexcept;
  /// Its memory, less its blocks and the page that each of them may partly use.
  std::size_t left_pages_bytes() const noexcept;
  void note_resize(std::size_t from, std::size_t to) noexcept { growable_bytes_ += to - from; }

  // Starting again: rewind.cpp

  /// Forgets which stream had each finished block. If that is all of its memory, it hides it in the
  /// front of the top, where requests take it as they took new memory, but with no driver call.
  void rewind();
  std::size_t hidden_bytes() const noexcept { return hidden_bytes_; }
  /// Makes a free block of what is still hidden.
  void reveal_memory();

  // Blocks in views: stitched.cpp

  /// Adds a claimed node of `lane`, with room for its pieces.
  void add_stitched(Range block, std::size_t pieces, const Lane& lane);
  Stitched& stitched_at(Address address) noexcept { return stitched_.find(address)->second; }
  const std::map<Address, Stitched>& stitched() const noexcept { return stitched_; }
  void remove_stitched(Address address) noexcept;

  // Reading

  bool is_gap(NodeId id) const noexcept { return nodes_[id].owner == gaps_.set.id; }
  /// How many of the node's first bytes have memory under them.
  std::size_t memory_in(NodeId id) const noexcept {
    return !is_gap(id) ? nodes_[id].size : id == top_ ? hidden_bytes_ : 0;
  }
  bool is_parked(NodeId id) const noexcept { return nodes_[id].owner == parked_.set.id; }
  /// Free, with memory, and no living graph's.
  bool is_idle(NodeId id) const noexcept {
    const auto is_no_graph = [](Timeline& timeline, Stamp) { return !timeline.is_graph(); };
    return !is_gap(id) && all_work(id, is_no_graph);
  }
  bool is_finished(NodeId id) const noexcept {
    return all_work(id, [](Timeline&, Stamp) { return false; });
  }
  /// Whether the node is free, and all its unfinished work passes `test(timeline, stamp)`.
  template <typename Test>
  bool all_work(NodeId id, Test&& test) const {
    const Node& node = nodes_[id];
    if (!node.is_free()) return false;
    const auto passes = [&](Timeline* timeline, Stamp stamp) {
      return timeline == nullptr || timeline->finished(stamp) || test(*timeline, stamp);
    };
    if (!is_deferred(id)) return passes(nodes_.lane_of(id).timeline.get(), node.stamp);
    const Waits& waits = deferral_of(id).waits;
    return std::all_of(waits.begin(), waits.end(), [&](const PendingWork& work) {
      return passes(work.timeline.get(), work.stamp);
    });
  }
  /// Visits every node but the walls: those of the spans in address order, then the stitched ones.
  template <typename Visit>
  void for_each_node(Visit&& visit) const {
    for (const auto& entry : spans_) {
      for (NodeId id = nodes_[entry.second.wall].after; id != kNoNode; id = nodes_[id].after) {
        visit(id);
      }
    }
    for (const auto& entry : stitched_) visit(entry.second.block);
  }
  /// Adds the work on its freed blocks to `waits`, and the streams that it serves to `users`.
  void add_queued_work(Waits& waits, Waits& users) const;
  std::size_t largest_free_block() const noexcept;
  /// Within a few percent of that, in constant time.
  std::size_t a_large_free_block() const noexcept;
  /// What is wrong with its lanes, records and chains, or null. Adds its nodes to `count`.
  const char* audit(std::size_t& count) const;

 private:
  using Lanes = std::list<Lane>;
  using Deferrals = std::list<Deferral>;
  /// Where the last whole survey found room, by size, so that the next requests need none. They
  /// may be stale.
  using Leads = std::multimap<std::size_t, NodeId>;
  class Surveyor;

  /// Contiguous addresses, and so one chain of nodes.
  struct Span {
    NodeId wall = kNoNode;
    std::size_t bytes = 0;
    std::size_t max_bytes = 0;  ///< Of the growable block in it.
  };
  using Spans = std::map<Address, Span>;
  using SpansBySize = std::set<std::pair<std::size_t, Address>>;

  // A bounded search sees this many streams' lanes, and this many deferred blocks or likely ones of
  // a lane. The rest take turns.
  static constexpr std::size_t kLanesInView = 16;
  static constexpr std::size_t kBlocksInView = 8;

  bool is_deferred(NodeId id) const noexcept { return nodes_[id].set() == deferred_.set.id; }
  Deferral& deferral_of(NodeId id) const noexcept { return *deferrals_by_block_.find(id)->second; }
  /// PyTorch's graphs may share a group on different streams, and count on sharing no block then.
  bool keeps_to_itself(const Lane& lane) const noexcept {
    return group_.is_graph && lane.timeline && lane.timeline->is_whole_device();
  }
  bool is_kept_from(NodeId id, const Request& request) const noexcept;
  Spans::const_iterator span_at(Address address) const noexcept {
    return std::prev(spans_.upper_bound(address));
  }
  std::size_t lanes_in_view(Depth depth) const noexcept {
    return depth == Depth::kWhole ? stocked_.size() : std::min(stocked_.size(), kLanesInView);
  }
  std::size_t deferrals_in_view(Depth depth) const noexcept {
    return depth == Depth::kWhole ? deferrals_.size() : std::min(deferrals_.size(), kBlocksInView);
  }

  void note_free(Lane& lane, NodeId id) noexcept;
  void give(Lane& lane, NodeId id, Stamp stamp) noexcept;
  NodeId carve(NodeId id, Range range) noexcept;
  void refile(NodeId id) noexcept;
  void move_finished(Lane& from, Lane& to) noexcept;
  Lane& lane_for_new_memory(Lane& own) noexcept;
  void set_top(NodeId top) noexcept;
  bool try_settle(NodeId id, Lane& home) noexcept;
  void add_deferral(const Deferral& deferral);
  void drop_deferral(NodeId id) noexcept;
  NodeId split_deferred(NodeId id, Address address);
  void end_in(const Claim& claim, Lane& lane) noexcept;
  NodeId join_block(const Claim& claim, Lane& for_the_rest) noexcept;
  NodeId assign(NodeId block, Lane& lane) noexcept;
  void take_stretch(NodeId next, Lane& lane) noexcept;
  template <typename Visit>
  void for_each_piece(const Claim& claim, Visit visit) noexcept;

  Nodes& nodes_;
  const Geometry& geometry_;
  const ArenaId id_;
  const GroupState& group_;

  Lane ready_;     // Free for any stream.
  Lane parked_;    // The same, but the release policy is watching whether it is needed.
  Lane deferred_;  // Each has a record, and merges with nothing.
  Lane gaps_;      // Addresses with no memory.
  Lanes stocked_;  // Streams' lanes that may have blocks.
  Lanes dormant_;
  std::unordered_map<std::uint32_t, Lanes::iterator> lanes_by_slot_;
  Lane* last_lane_ = &ready_;  // That was looked up. One request asks for its own several times.
  /// While one lane has taken all the blocks, it gets all new memory too, so that its warm path
  /// sees everything. Otherwise `ready_` does.
  Lane* only_lane_in_use_ = nullptr;
  bool uses_several_lanes_ = false;

  Deferrals deferrals_;  // Of kept blocks too. The next to be looked at comes first.
  std::unordered_map<NodeId, Deferrals::iterator> deferrals_by_block_;
  std::array<Leads, 3> leads_;  // By Reuse.

  std::map<Address, Stitched> stitched_;
  Spans spans_;
  // Of growable blocks. An entry moves between the two, so that a free needs no heap.
  SpansBySize vacant_;
  SpansBySize occupied_;
  std::size_t growable_bytes_ = 0;
  NodeId top_ = kNoNode;  // The gap that ends the newest span.
  std::size_t hidden_bytes_ = 0;
  std::size_t span_bytes_ = 0;
  std::size_t last_span_bytes_ = 0;
  std::size_t backed_bytes_ = 0;
};

}  // namespace snugfit::detail
