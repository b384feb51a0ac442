#pragma once

#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "allocator/pool/arena.hpp"
#include "allocator/pool/spin_lock.hpp"
#include "placement/offset_table.hpp"

namespace snugfit::detail {

/// The arenas that a request can go to.
struct ArenaSet {
  template <typename Visit>
  void for_each(Visit&& visit) const {
    if (small != large) visit(*small);
    visit(*large);
    visit(*shareable);
  }

  Arena* small = nullptr;
  Arena* large = nullptr;
  Arena* shareable = nullptr;
};

/// A block freed during captures, and the graphs that may still use it.
struct KeptBlock {
  std::vector<Group> graphs;
  Waits waits;
  /// Its record as a deferred block, made early so that a release cannot fail half-way.
  std::map<NodeId, Waits>::node_type slot;
};

/// One lock, and the books and counters of the arenas under it. A pool starts with one shard, and
/// gives a stream a shard of its own when threads contend.
class alignas(128) Shard {
 public:
  /// Where a stream's plain requests go, small then large. Null sends them down the slow path.
  struct Route {
    Lane* lanes[2] = {nullptr, nullptr};
  };
  static constexpr std::size_t kNever = std::numeric_limits<std::size_t>::max();

  explicit Shard(unsigned position);
  Shard(const Shard&) = delete;
  Shard& operator=(const Shard&) = delete;
  ~Shard();

  Lane& lane_of(const Node& node) const noexcept { return *lanes[node.set()]; }

  /// Makes a taken node a live block.
  [[gnu::always_inline]] Address hand_out(NodeId id, std::size_t bytes,
                                          std::uint32_t tag) noexcept {
    Node& node = blocks[id];
    node.state = kLive;
    node.padding = static_cast<std::uint8_t>(0 - bytes);
    node.previous = tag;
    retain_tag(tag);
    node.stamp = ++last_id;
    live.insert(blocks, id);
    ++live_blocks;
    live_bytes += bytes;
    largest_allocation = std::max(largest_allocation, bytes);
    return node.offset;
  }

  /// The reverse: the node that `link` holds stays taken, but is no longer live.
  [[gnu::always_inline]] NodeId take_back(NodeId& link) noexcept {
    const NodeId id = link;
    OffsetTable::erase(blocks, link);
    release_tag(blocks[id].previous);
    live_bytes -= blocks[id].size - blocks[id].padding;
    if (--live_blocks == 0) [[unlikely]]
      note_empty();
    return id;
  }

  /// Frees a taken node into a lane.
  [[gnu::always_inline]] NodeId give(Lane& lane, NodeId id, Stamp stamp) noexcept {
    lane.latest_stamp = std::max(lane.latest_stamp, stamp);
    return blocks.give(lane.set, id, stamp);
  }

  void reserve_nodes(std::size_t count);
  /// Takes the part of a free node that lies in `range`. Needs two spare nodes.
  NodeId carve(NodeId id, Range range) noexcept;
  /// Moves a free node to another lane, or to the right bin of its own.
  NodeId move(NodeId id, Lane& lane, Stamp stamp) noexcept;
  /// Frees a taken node whose memory has gone.
  void give_hole(Arena& arena, NodeId id) noexcept;
  /// Moves what is free in `from`, and whose work has finished, to `to`. With a `start` it moves
  /// only the addresses from there on, and needs a spare node.
  void move_finished(Lane& from, Lane& to, Address start = 0) noexcept;

  /// Adds the arenas for one shard's or one group's requests.
  ArenaSet add_arenas(bool paged, Group group);
  /// The arena must have no spans left.
  std::unique_ptr<Arena> remove_arena(Arena& arena) noexcept;
  Lane& lane_for(Arena& arena, Timeline* timeline);
  /// Returns the lane, so that its timeline can be dropped outside the lock.
  std::unique_ptr<Lane> remove_lane(Lane& lane) noexcept;
  /// Tells the arena's lanes where its growing end is now, and which of them may save it for last.
  void set_growing_end(Arena& arena, NodeId top, bool mixed) noexcept;
  void forget_routes() noexcept;

  /// Visits every node of the arena but its walls, in address order.
  template <typename Visit>
  void for_each_node(const Arena& arena, Visit&& visit) const {
    for (const auto& entry : arena.spans) {
      for (NodeId id = blocks[entry.second.wall].after; id != kNoNode; id = blocks[id].after) {
        visit(id);
      }
    }
  }

  SpinLock lock;
  /// While it is not 0, frees take the slow path: someone waits for one, or a capture is on.
  std::uint32_t watchers = 0;
  std::uint32_t last_slot = 0;
  std::uint32_t route_count = 0;
  BlockMap blocks;
  OffsetTable live;
  std::vector<Route> routes;  ///< By timeline slot; 0 is no stream.
  std::vector<std::unique_ptr<Lane>> lanes;
  /// Once live bytes pass this, large requests look at the handles under their block.
  std::size_t careful_above = kNever;
  std::uint64_t last_id;
  std::size_t live_blocks = 0;
  std::size_t live_bytes = 0;
  /// While live bytes stay within this, the pool has no new peak. See peak.hpp.
  std::size_t share_of_peak = 0;
  std::size_t largest_allocation = 0;

  const unsigned index;
  const std::uint64_t first_id;
  ArenaSet plain;
  std::vector<std::unique_ptr<Arena>> arenas;
  std::map<NodeId, Waits> uses;  ///< Of kShared blocks.
  std::map<NodeId, KeptBlock> kept;
  /// The shard ran empty after a long job on several streams: the next one starts afresh.
  bool start_afresh = false;
  unsigned collisions = 0;
  std::uint64_t first_collision_id = 0;

 private:
  Arena& add_arena(ArenaKind kind, Group group);
  Lane& add_lane(Arena& arena);
  void note_empty() noexcept;

  std::uint64_t last_empty_id_;
};

}  // namespace snugfit::detail
