#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "device/timeline.hpp"
#include "placement/block_map.hpp"

namespace snugfit::detail {

class Arena;

/// What a taken node is. A free node has no state: its lane says all.
enum NodeState : std::uint8_t {
  kWall,      ///< The empty node that starts a span.
  kLive,      ///< `previous` holds its tag, `stamp` its id and `bin` its padding.
  kShared,    ///< Live, but no plain free will do: it has declared use, is growable, or has slept.
  kStitched,  ///< Live, at an address in a view. It is in no chain, and may have declared use.
  kPiece,     ///< Bytes of a stitched block, at home.
  kKeptForGraph,  ///< Freed during a capture, and kept until the graph is released.
  kClaimed,       ///< Set aside while the driver is called about it.
};

inline bool is_live(const Node& node) noexcept {
  return !node.is_free() &&
         (node.state == kLive || node.state == kShared || node.state == kStitched);
}

inline bool is_piece(const Node& node) noexcept { return !node.is_free() && node.state == kPiece; }

/// Free blocks of one arena that are alike, and merge. In a stream's lane, that stream may reuse
/// them at once, and a block's stamp says when the others may.
struct Lane {
  static constinit inline const std::atomic<Stamp> kStoppedClock{0};

  const std::atomic<Stamp>* clock = &kStoppedClock;
  Stamp latest_stamp = 0;
  std::shared_ptr<Timeline> timeline;  ///< Null unless it is a stream's.
  /// A free that names no stream must tell the timeline, so it cannot take the warm path.
  bool needs_its_stream_named = false;
  /// Its arena has found it empty, and must be told when that changes.
  bool is_dormant = false;
  Arena* arena = nullptr;
  FreeSet set;
};

/// The record of a freed block that no single lane can stand for.
struct Deferral {
  NodeId block = kNoNode;
  Waits waits;
  Lane* home = nullptr;  ///< Where it goes once only that lane's own work is left.
  unsigned graphs = 0;   ///< The announced graphs that keep it.
};

/// What the books are done with. A timeline calls the driver when it dies, so whatever holds one
/// is dropped only once the shard's lock is released.
struct Litter {
  bool empty() const noexcept { return lanes.empty() && deferrals.empty(); }

  std::list<Lane> lanes;
  std::list<Deferral> deferrals;
};

/// One shard's nodes, the lanes that they belong to, and a queue of those that were freed since
/// the last search for idle memory found them of no use.
class Nodes : public BlockMap {
 public:
  /// Makes sure of `count` spare nodes. References to nodes do not survive it.
  void reserve(std::size_t count) {
    // The ring grows first: if that fails, no node is left without a place in it.
    const std::size_t size = capacity_for(count);
    if (size > ring_.size()) {
      std::vector<NodeId> larger(size);
      const auto front = ring_.begin() + static_cast<std::ptrdiff_t>(std::exchange(front_, 0));
      std::rotate_copy(ring_.begin(), front, ring_.end(), larger.begin());
      ring_.swap(larger);
    }
    grow_to(size);
  }

  Lane& lane_of(NodeId id) const noexcept { return *lanes_[(*this)[id].set()]; }
  bool has_lane(NodeId id) const noexcept {
    return (*this)[id].set() < lanes_.size() && lanes_[(*this)[id].set()] != nullptr;
  }
  std::size_t lane_count() const noexcept { return lanes_.size() - unused_lane_ids_.size(); }
  void reserve_lanes(std::size_t count) {
    if (lanes_.size() + count <= unused_lane_ids_.capacity()) return;
    lanes_.reserve(2 * lanes_.size() + count);
    unused_lane_ids_.reserve(lanes_.capacity());
  }
  /// Gives a lane its id. Needs one reserved.
  void enrol(Lane& lane) noexcept {
    if (unused_lane_ids_.empty()) {
      unused_lane_ids_.push_back(static_cast<std::uint32_t>(lanes_.size()));
      lanes_.push_back(nullptr);
    }
    lane.set.id = unused_lane_ids_.back();
    unused_lane_ids_.pop_back();
    lanes_[lane.set.id] = &lane;
  }
  void withdraw(const Lane& lane) noexcept {
    lanes_[lane.set.id] = nullptr;
    unused_lane_ids_.push_back(lane.set.id);
  }

  /// A node is queued once at most, which its mark shows, so the queue never overflows. It may
  /// have been taken or recycled by the time that it is popped.
  void queue(NodeId id) noexcept {
    if (!(*this)[id].mark) queue_again(id, true);
  }
  NodeId pop() noexcept {
    const NodeId id = ring_[front_];
    front_ = front_ + 1 == ring_.size() ? 0 : front_ + 1;
    --queued_;
    (*this)[id].mark = false;
    return id;
  }
  /// Puts a popped node back, at either end.
  void queue_again(NodeId id, bool at_the_front) noexcept {
    (*this)[id].mark = true;
    if (at_the_front) front_ = (front_ == 0 ? ring_.size() : front_) - 1;
    ring_[at_the_front ? front_ : (front_ + queued_) % ring_.size()] = id;
    ++queued_;
  }
  std::size_t queued() const noexcept { return queued_; }

  Litter& litter() noexcept { return litter_; }

 private:
  std::vector<Lane*> lanes_;
  std::vector<std::uint32_t> unused_lane_ids_;
  std::vector<NodeId> ring_;
  std::size_t front_ = 0;
  std::size_t queued_ = 0;
  Litter litter_;
};

}  // namespace snugfit::detail
