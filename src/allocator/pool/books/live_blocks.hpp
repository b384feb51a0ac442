#pragma once

#include <map>

#include "allocator/pool/books/nodes.hpp"
#include "allocator/tag_counts.hpp"
#include "placement/offset_table.hpp"
#include "snugfit/bytes.hpp"
#include "snugfit/tag.hpp"

namespace snugfit::detail {

/// One shard's live blocks: finds them by address, counts them, and knows who uses each.
class LiveBlocks {
 public:
  /// The top byte of a block's id is its shard, so shards share no counter.
  explicit LiveBlocks(unsigned shard) : last_id_(std::uint64_t{shard} << 56), first_id_(last_id_) {}

  /// Makes a taken node live. Its tag must be one that tags() can count.
  [[gnu::always_inline]] Address add(Nodes& nodes, NodeId id, std::size_t bytes,
                                     std::uint32_t tag) noexcept {
    Node& node = nodes[id];
    node.state = kLive;
    node.bin = static_cast<std::uint16_t>(node.size - bytes);
    node.previous = tag;
    tags_.add(tag, bytes);
    node.stamp = ++last_id_;
    table_.insert(nodes, id);
    bytes_ += bytes;
    if (bytes > largest_) [[unlikely]]
      largest_ = bytes;
    return node.offset;
  }

  /// The link that holds the block's node. With no such block it holds node 0, which is not live.
  NodeId& link_to(Nodes& nodes, Address address) noexcept { return table_.link_to(nodes, address); }
  NodeId find(const Nodes& nodes, Address address) const noexcept {
    return table_.find(nodes, address);
  }

  /// The node stays taken. One that is not kLive needs forget_users() too.
  [[gnu::always_inline]] NodeId remove(Nodes& nodes, NodeId& link) noexcept {
    const NodeId id = link;
    OffsetTable::erase(nodes, link);
    tags_.remove(nodes[id].previous, requested_bytes(nodes[id]));
    bytes_ -= requested_bytes(nodes[id]);
    ++frees_;
    return id;
  }

  /// The node has its new size already.
  void resize(Node& node, std::size_t from, std::size_t to) noexcept {
    node.bin = static_cast<std::uint16_t>(node.size - to);
    tags_.resize(node.previous, from, to);
    bytes_ += to - from;
    if (to > from) largest_ = std::max(largest_, to);
  }

  TagCounts& tags() noexcept { return tags_; }
  void list_holders(std::vector<Holder>& holders) const { tags_.list(bytes_, count(), holders); }

  static std::size_t requested_bytes(const Node& node) noexcept { return node.size - node.bin; }
  void fit_table(Nodes& nodes) { table_.fit(nodes); }

  using UserRecord = std::map<NodeId, Waits>::node_type;

  /// The stream that the block was allocated on, and those that were declared.
  Waits users_of(const Nodes& nodes, NodeId id) const {
    Waits users = nodes[id].state != kLive && has_users(id) ? users_.at(id) : Waits();
    if (const auto& own = nodes.lane_of(id).timeline) add_wait(users, *own, 0);
    return users;
  }
  /// A stamp of 0 takes back a bare handle's earlier mark.
  void add_user(Nodes& nodes, NodeId id, const PendingWork& use) {
    if (!has_users(id)) users_.emplace(id, Waits{use});
    add_wait(users_.at(id), *use.timeline, use.stamp);
    for (PendingWork& user : users_.at(id)) {
      if (user.timeline == use.timeline && use.stamp == 0) user.stamp = 0;
    }
    if (nodes[id].state == kLive) nodes[id].state = kShared;
  }
  bool has_users(NodeId id) const noexcept { return users_.contains(id); }
  /// No timeline may die under the lock, so the caller must hold them all.
  UserRecord forget_users(NodeId id) noexcept { return users_.extract(id); }
  void adopt_users(NodeId id, UserRecord record) noexcept {
    if (!record) return;
    record.key() = id;
    users_.insert(std::move(record));
  }

  std::uint64_t last_id() const noexcept { return last_id_; }
  std::uint64_t allocations() const noexcept { return last_id_ - first_id_; }
  std::uint64_t frees() const noexcept { return frees_; }
  std::uint64_t calls() const noexcept { return allocations() + frees_; }
  std::size_t count() const noexcept { return allocations() - frees_; }
  std::size_t shared_count() const noexcept { return users_.size(); }
  std::size_t bytes() const noexcept { return bytes_; }
  std::size_t largest() const noexcept { return largest_; }
  void forget_largest() noexcept { largest_ = 0; }

 private:
  OffsetTable table_;
  std::uint64_t last_id_;
  const std::uint64_t first_id_;
  std::size_t bytes_ = 0;
  std::size_t largest_ = 0;
  std::uint64_t frees_ = 0;
  TagCounts tags_;
  std::map<NodeId, Waits> users_;
};

}  // namespace snugfit::detail
