#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "placement/book_array.hpp"

namespace snugfit::detail {

using NodeId = std::uint32_t;
inline constexpr NodeId kNoNode = 0;

/// One block. Blocks form chains in address order, each block ending where the next begins.
struct Node {
  static constexpr std::uint32_t kTaken = std::uint32_t{1} << 31;

  bool is_free() const noexcept { return (owner & kTaken) == 0; }
  std::uint32_t set() const noexcept { return owner & ~kTaken; }
  std::uint64_t end() const noexcept { return offset + size; }

  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  NodeId before = kNoNode;
  NodeId after = kNoNode;
  /// The FreeSet that it is in or came from, plus kTaken: one compare decides a merge.
  std::uint32_t owner = kTaken;
  /// The user's at all times. It stays with the id when the node is recycled.
  bool mark = false;
  // The rest is the user's while the block is taken.
  std::uint8_t state = 0;
  std::uint16_t bin = 0;
  NodeId next = kNoNode;      ///< In its bin.
  NodeId previous = kNoNode;  ///< In its bin.
  std::uint64_t stamp = 0;    ///< A merge keeps the larger.
};

/// Nodes by id. An id counts 8-byte words rather than nodes, because a processor scales an index by
/// 8 for free, and the warm path is mostly a chain of such look-ups.
class NodeArray {
 public:
  NodeArray() : nodes_(1) {}

  Node& operator[](NodeId id) noexcept {
    return *reinterpret_cast<Node*>(reinterpret_cast<std::byte*>(nodes_.data()) + id * kWord);
  }
  const Node& operator[](NodeId id) const noexcept { return const_cast<NodeArray&>(*this)[id]; }

  static NodeId id_at(std::size_t index) noexcept { return static_cast<NodeId>(index * kStride); }
  std::size_t size() const noexcept { return nodes_.size(); }
  void grow_to(std::size_t size) {
    if (size > std::numeric_limits<NodeId>::max() / kStride) {
      throw std::length_error("too many blocks");
    }
    nodes_.reserve(size);
    nodes_.resize(size);
  }

 private:
  static constexpr std::size_t kWord = 8;
  static constexpr std::size_t kStride = sizeof(Node) / kWord;
  static_assert(sizeof(Node) % kWord == 0);

  BookArray<Node> nodes_;
};

}  // namespace snugfit::detail
