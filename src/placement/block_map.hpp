#pragma once

#include <algorithm>
#include <cstdint>

#include "placement/bins.hpp"
#include "placement/node.hpp"

namespace snugfit::detail {

/// A set of free blocks that merge with each other, if at all, and with nothing else.
struct FreeSet {
  /// A free block just before this node is chosen last, whatever its size. Saving the block at a
  /// growing end for last makes placement independent of how far that end has grown.
  static constexpr NodeId kNoGrowingEnd = ~NodeId{0};

  std::uint32_t id = 0;
  NodeId growing_end = kNoGrowingEnd;
  std::uint32_t count = 0;
  bool merges = true;  ///< Otherwise its blocks come through give_apart().
  Bins bins;
};

/// Best fit with exact splits and immediate coalescing, over plain offsets. Sizes and offsets are
/// multiples of 256. Only reserve() allocates; whatever makes a node needs a spare one.
class BlockMap {
 public:
  /// Up to this many blocks, a set keeps each bin sorted by size and offset, so the choice depends
  /// only on what is free. Past it, bins are stacks, and time stays constant.
  static constexpr std::uint32_t kCrowded = 256;

  Node& operator[](NodeId id) noexcept { return nodes_[id]; }
  const Node& operator[](NodeId id) const noexcept { return nodes_[id]; }
  std::size_t capacity() const noexcept { return nodes_.size(); }
  bool has_spare() const noexcept { return spare_ != kNoNode; }
  /// Makes sure of `count` spare nodes. References to nodes do not survive it.
  void reserve(std::size_t count) { grow_to(capacity_for(count)); }
  /// The two halves of that.
  std::size_t capacity_for(std::size_t spares) const noexcept;
  void grow_to(std::size_t capacity);

  /// The smallest block that fits, lowest first; kNoNode if none was found.
  [[gnu::always_inline]] NodeId find(const FreeSet& set, std::uint64_t size) const noexcept {
    const unsigned own_bin = Bins::of(size);
    NodeId id = set.bins.head(own_bin);
    if (id != kNoNode) {
      if (nodes_[id].size >= size) return id;
      for (unsigned steps = walk_limit(set); --steps > 0 && (id = nodes_[id].next) != kNoNode;) {
        if (nodes_[id].size >= size) return id;
      }
    }
    id = set.bins.head(set.bins.next_from(own_bin + 1));
    return nodes_[id].size >= size ? id : kNoNode;
  }

  /// Takes the first `size` bytes of a free block, and returns their node.
  [[gnu::always_inline]] NodeId take_front(FreeSet& set, NodeId id, std::uint64_t size) noexcept {
    Node& rest = nodes_[id];
    if (rest.size == size) {
      take(set, id);
      return id;
    }
    const NodeId front = cut_front(id, size);
    nodes_[front].owner = set.id | Node::kTaken;
    if (rest.bin != Bins::kLast) {
      const unsigned bin = Bins::of(rest.size);
      if (bin != rest.bin || rest.previous != kNoNode) {
        unlink(set, rest);
        link(set, id, bin);
      }
    }
    return front;
  }

  /// Takes a whole free block.
  [[gnu::always_inline]] void take(FreeSet& set, NodeId id) noexcept {
    unlink(set, nodes_[id]);
    nodes_[id].owner |= Node::kTaken;
    --set.count;
  }

  /// Frees a taken block into `set`, and returns the node of the merged block.
  [[gnu::always_inline]] NodeId give(FreeSet& set, NodeId id, std::uint64_t stamp) noexcept {
    Node& node = nodes_[id];
    const NodeId before = node.before;
    const NodeId after = node.after;
    if (nodes_[before].owner == set.id) {
      Node& left = nodes_[before];
      stamp = std::max(stamp, left.stamp);
      take(set, before);
      absorb_before(id);
    }
    if (nodes_[after].owner == set.id) {
      Node& right = nodes_[after];
      right.stamp = std::max(stamp, right.stamp);
      absorb_before(after);
      if (right.bin != Bins::kLast) {
        const unsigned bin = Bins::of(right.size);
        if (bin != right.bin || right.next != kNoNode) {
          unlink(set, right);
          link(set, after, bin);
        }
      }
      return after;
    }
    node.owner = set.id;
    node.stamp = stamp;
    ++set.count;
    link(set, id, after == set.growing_end ? Bins::kLast : Bins::of(node.size));
    return id;
  }

  /// The same for a set whose blocks do not merge.
  void give_apart(FreeSet& set, NodeId id) noexcept {
    nodes_[id].owner = set.id;
    ++set.count;
    link(set, id, Bins::of(nodes_[id].size));
  }

  /// Makes a taken block, at the end of the chain whose last node is `before`, if there is one.
  NodeId append(NodeId before, std::uint64_t offset, std::uint64_t size) noexcept;
  /// Moves the first `size` bytes of a taken block to a new node like it, and returns that.
  NodeId split(NodeId id, std::uint64_t size) noexcept;
  /// Moves all but the first `size` bytes of a taken block to a new node like it, and returns that.
  NodeId split_off(NodeId id, std::uint64_t size) noexcept;
  /// Extends a block over the taken one after it.
  void absorb_after(NodeId id) noexcept;
  /// Forgets a whole chain, given its first block. A set that has any of them must go too.
  void erase_chain(NodeId first) noexcept;

  /// Extends a block over the taken one before it.
  void absorb_before(NodeId id) noexcept {
    Node& node = nodes_[id];
    const NodeId gone = node.before;
    node.offset = nodes_[gone].offset;
    node.size += nodes_[gone].size;
    node.before = nodes_[gone].before;
    nodes_[node.before].after = id;
    recycle(gone);
  }

  /// Visits the free blocks in bins from `first_bin` on until `visit` returns true.
  template <typename Visit>
  bool any_from(const FreeSet& set, unsigned first_bin, Visit&& visit) const {
    for (unsigned bin = set.bins.next_from(first_bin); bin != Bins::kNone;
         bin = set.bins.next_from(bin + 1)) {
      for (NodeId id = set.bins.head(bin); id != kNoNode; id = nodes_[id].next) {
        if (visit(id)) return true;
      }
    }
    return false;
  }

  /// The same for the bins before `end_bin`, from the largest down.
  template <typename Visit>
  bool any_before(const FreeSet& set, unsigned end_bin, Visit&& visit) const {
    for (unsigned bin = set.bins.last_before(end_bin); bin != Bins::kNone;
         bin = set.bins.last_before(bin)) {
      for (NodeId id = set.bins.head(bin); id != kNoNode; id = nodes_[id].next) {
        if (visit(id)) return true;
      }
    }
    return false;
  }

  std::uint64_t largest(const FreeSet& set) const noexcept;
  std::size_t count_spares() const noexcept;
  /// What is wrong with a set's lists, or null.
  const char* audit(const FreeSet& set) const noexcept;

 private:
  static unsigned walk_limit(const FreeSet& set) noexcept { return set.count > kCrowded ? 1 : 32; }

  NodeId cut_front(NodeId id, std::uint64_t size) noexcept {
    const NodeId front_id = spare_;
    Node& front = nodes_[front_id];
    Node& rest = nodes_[id];
    spare_ = front.next;
    front.offset = rest.offset;
    front.size = size;
    front.before = rest.before;
    front.after = id;
    nodes_[rest.before].after = front_id;
    rest.before = front_id;
    rest.offset += size;
    rest.size -= size;
    return front_id;
  }

  /// The node is taken, so a stale id never looks free.
  void recycle(NodeId id) noexcept {
    nodes_[id].next = spare_;
    spare_ = id;
  }

  [[gnu::always_inline]] void link(FreeSet& set, NodeId id, unsigned bin) noexcept {
    Node& node = nodes_[id];
    node.bin = static_cast<std::uint16_t>(bin);
    NodeId previous = kNoNode;
    NodeId next = set.bins.head(bin);
    if (next == kNoNode) {
      set.bins.fill(bin, id);
    } else {
      for (unsigned steps = walk_limit(set); --steps > 0 && next != kNoNode;) {
        const Node& other = nodes_[next];
        if (other.size > node.size || (other.size == node.size && other.offset > node.offset))
          break;
        previous = next;
        next = other.next;
      }
      if (previous == kNoNode) {
        set.bins.replace_head(bin, id);
      } else {
        nodes_[previous].next = id;
      }
      nodes_[next].previous = id;
    }
    node.previous = previous;
    node.next = next;
  }

  [[gnu::always_inline]] void unlink(FreeSet& set, const Node& node) noexcept {
    if ((node.previous | node.next) == kNoNode) return set.bins.empty(node.bin);
    nodes_[node.next].previous = node.previous;
    if (node.previous == kNoNode) {
      set.bins.replace_head(node.bin, node.next);
    } else {
      nodes_[node.previous].next = node.next;
    }
  }

  // Node 0 is an empty, taken block beyond both ends of every chain. Its links may be written.
  NodeArray nodes_;
  NodeId spare_ = kNoNode;
};

}  // namespace snugfit::detail
