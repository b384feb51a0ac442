#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "core/address.hpp"
#include "device/timeline.hpp"
#include "placement/block_map.hpp"
#include "snugfit/snapshot.hpp"

namespace snugfit::detail {

struct Arena;
class Shard;

/// What a taken node is. Free nodes have no state.
enum NodeState : std::uint8_t {
  kWall,      ///< The empty node that starts a span.
  kLive,      ///< `previous` holds its tag and `stamp` its id.
  kShared,    ///< Live, with declared use on other streams.
  kDeferred,  ///< Freed, and waiting for work that no single lane stands for.
  kKept,      ///< Freed during a capture, and kept until the graph is released.
  kClaimed,   ///< Set aside by the slow path while it calls the driver.
  kTop,       ///< The unbacked end of an arena's newest span.
};

inline bool is_live(const Node& node) noexcept {
  return !node.is_free() && (node.state == kLive || node.state == kShared);
}

/// The free blocks of one arena that one stream may reuse at once. A block's stamp says when the
/// others may.
struct Lane {
  static constinit inline const std::atomic<Stamp> kStoppedClock{0};

  const std::atomic<Stamp>* clock = &kStoppedClock;
  Stamp latest_stamp = 0;
  std::shared_ptr<Timeline> timeline;  ///< Null if its blocks wait for nothing.
  /// A free that names no stream must tell the timeline, so it cannot take the warm path.
  bool needs_its_stream_named = false;
  Arena* arena = nullptr;
  FreeSet set;
};

/// What the driver takes back in one piece: a mapped physical handle, or a plain region.
struct Unit {
  PhysicalHandle handle;
  bool asleep = false;                   ///< It has addresses but no memory.
  std::unique_ptr<std::byte[]> saved{};  ///< Its contents while asleep.
};
using Units = std::map<Address, Unit>;

struct Range {
  Address begin = 0;
  Address end = 0;

  std::size_t size() const noexcept { return end - begin; }
};

/// Contiguous addresses, and so one chain of nodes.
struct Span {
  NodeId wall = kNoNode;
  std::size_t bytes = 0;
};

enum class ArenaKind {
  kSmallPages,  ///< Small blocks are kept apart, or they would pin large handles.
  kLargePages,
  kRegions,
  kWholeRegions,  ///< One block a region, for shareable requests.
};

/// Blocks that share physical memory with no others. Its shard's lock guards it; `units`, `spans`
/// and the holes change only under the pool's mutex as well, so either is enough to read those.
struct Arena {
  bool is_paged() const noexcept { return kind <= ArenaKind::kLargePages; }
  /// The unit that holds a backed address.
  Units::const_iterator unit_at(Address address) const noexcept {
    return std::prev(units.upper_bound(address));
  }

  Shard* shard = nullptr;
  ArenaKind kind = ArenaKind::kRegions;
  Group group{};

  std::vector<Lane*> lanes;  ///< All of them, these three included.
  Lane* ready = nullptr;     ///< Backed, and free for any stream.
  Lane* holes = nullptr;     ///< Addresses without memory.
  Lane* parked = nullptr;    ///< Ready, and watched by the release policy.
  std::map<NodeId, Waits> deferred;

  std::map<Address, Span> spans;
  NodeId top = kNoNode;
  Units units;
  std::size_t next_region_bytes = 0;

  /// The first lane to take memory. While it is the only one it keeps the growing end; from the
  /// second on the arena is mixed, and the end stays ready for all.
  Lane* first_taker = nullptr;
  bool mixed = false;
  /// Where memory ended when a second stream first came. After a fresh start the first taker gets
  /// only what lies below: the rest would merge with its frees, and look pending to the others.
  Address first_takers_end = 0;

  bool pinned = false;  ///< A living graph uses its addresses, free or not.
  bool asleep = false;
  bool released = false;
  PendingWork last_replay;  ///< Of a released graph.
};

}  // namespace snugfit::detail
