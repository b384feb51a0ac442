#include <string>

#include "allocator/pool/inspect/inspect.hpp"
#include "allocator/tenants.hpp"

namespace snugfit::detail {
namespace {

/// Keeps the first thing that is wrong.
class Verdict {
 public:
  void expect(bool holds, const char* fault) noexcept {
    if (!holds) add(fault);
  }
  void add(const char* fault) noexcept {
    if (fault_ == nullptr) fault_ = fault;
  }
  const char* fault() const noexcept { return fault_; }

 private:
  const char* fault_ = nullptr;
};

/// Whether handles or a region lie under its first `bytes`, and under none of the rest.
bool is_backed_as_said(const Memory& memory, const Node& node, std::size_t bytes) {
  Address covered = node.offset;
  while (covered != 0 && covered < node.offset + bytes) covered = memory.extent_at(covered).end;
  if (covered == 0 || bytes == node.size) return covered != 0;
  return memory.extent_at(node.offset + bytes).size() == 0 &&
         memory.extent_at(node.end() - 1).size() == 0;
}

/// Whether the aliases under a stitched block show its pieces, and nothing else.
bool shows_its_pieces(const Aliases& aliases, const Nodes& nodes, const Stitched& stitched) {
  const Node& block = nodes[stitched.block];
  std::vector<Range> pieces;
  std::size_t bytes = 0;
  for (const NodeId id : stitched.pieces) {
    if (!is_piece(nodes[id])) return false;
    pieces.push_back({nodes[id].offset, nodes[id].end()});
    bytes += nodes[id].size;
  }
  std::vector<Alias> shown;
  aliases.add_showing(pieces, shown);
  std::size_t covered = 0;
  for (const Alias& alias : shown) {
    const Address end = std::min<Address>(alias.range().end, block.end());
    covered += end - std::min(end, std::max<Address>(alias.at, block.offset));
  }
  return bytes == block.size && covered == block.size;
}

/// Adds the bytes of the shard's blocks that should have memory under them to `backed_bytes`.
const char* audit_shard(const Books& books, const Shards& shards, const Memory& memory,
                        std::size_t& backed_bytes) {
  Verdict verdict;
  const Nodes& nodes = books.nodes();
  std::size_t count = 1 + nodes.count_spares();
  std::size_t live_blocks = 0;
  std::size_t live_bytes = 0;
  std::size_t shared = 0;
  std::size_t piece_bytes = 0;
  std::size_t stitched_bytes = 0;
  HolderTally holders;
  books.for_each_arena([&](const Arena& arena) {
    verdict.add(arena.audit(count));
    if (verdict.fault() != nullptr) return;
    arena.for_each_node([&](NodeId id) {
      const Node& node = nodes[id];
      verdict.expect(&shards.owner_of(node.offset) == &shards.at(books.index()),
                     "a block's address leads to the wrong shard");
      if (is_live(node) && node.state == kStitched) {
        verdict.expect(shows_its_pieces(memory.aliases(), nodes, arena.stitched().at(node.offset)),
                       "a view does not show its block's pieces");
        stitched_bytes += node.size;
      } else {
        verdict.expect(is_backed_as_said(memory, node, arena.memory_in(id)),
                       "a block has no memory under it, or a gap has some");
        backed_bytes += arena.memory_in(id);
        piece_bytes += is_piece(node) ? node.size : 0;
      }
      if (!is_live(node)) return;
      verdict.expect(books.find_live(node.offset) == id, "a live block cannot be found");
      ++live_blocks;
      live_bytes += LiveBlocks::requested_bytes(node);
      holders.add(Tag::from_id(node.previous), LiveBlocks::requested_bytes(node));
      shared += books.live().has_users(id) ? 1 : 0;
    });
  });
  verdict.expect(count == nodes.capacity(), "a node was lost");
  verdict.expect(piece_bytes == stitched_bytes, "a piece outlives its block");
  verdict.expect(live_blocks == books.live().count(), "the count of live blocks is wrong");
  verdict.expect(live_bytes == books.live().bytes(), "the count of live bytes is wrong");
  verdict.expect(shared == books.live().shared_count(), "declared uses outlive their block");
  std::vector<Holder> counted;
  books.live().list_holders(counted);
  verdict.expect(largest_first(counted) == holders.largest_first(), "the sums by tag are wrong");
  return verdict.fault();
}

}  // namespace

const char* Arena::audit(std::size_t& count) const {
  Verdict verdict;
  std::size_t listed = 0;
  const auto audit_lane = [&](const Lane& lane) {
    verdict.add(nodes_.audit(lane.set));
    verdict.expect(!lane.is_dormant || lane.set.count == 0, "a lane's blocks are out of sight");
    listed += lane.set.count;
  };
  for (const Lane* lane : {&ready_, &parked_, &deferred_, &gaps_}) audit_lane(*lane);
  for (const auto& [slot, lane] : lanes_by_slot_) audit_lane(*lane);

  std::size_t free = 0;
  std::size_t with_records = 0;
  std::size_t backed = 0;
  std::size_t live_bytes = 0;
  for (const auto& [begin, span] : spans_) {
    Address end = begin;
    std::size_t live = 0;
    ++count;
    for (NodeId before = span.wall, id = nodes_[before].after; id != kNoNode;
         before = id, id = nodes_[id].after) {
      const Node& node = nodes_[id];
      verdict.expect(++count <= nodes_.capacity(), "a chain is a loop");
      verdict.expect(node.before == before && node.offset == end, "blocks do not lie end to end");
      const bool may_be_empty =
          id_.kind == ArenaKind::kGrowable && before == span.wall && is_live(node);
      verdict.expect((node.size > 0 || may_be_empty) && node.size % kMinAlignment == 0,
                     "a block has an impossible size");
      verdict.expect(nodes_.has_lane(id) && nodes_.lane_of(id).arena == this,
                     "a block is in another arena's lane");
      if (verdict.fault() != nullptr) return verdict.fault();
      end = node.end();
      free += node.is_free() ? 1 : 0;
      backed += memory_in(id);
      live += is_live(node) ? 1 : 0;
      live_bytes += is_live(node) ? node.size : 0;
      if (node.is_free() ? !is_deferred(id) : is_live(node) || is_piece(node)) continue;
      verdict.expect(deferrals_by_block_.contains(id), "a freed block would never return");
      ++with_records;
    }
    verdict.expect(end == begin + span.bytes, "the blocks do not fill their span");
    if (id_.kind != ArenaKind::kGrowable) continue;
    verdict.expect(live <= 1 && (live == 1 ? occupied_ : vacant_).contains({span.bytes, begin}),
                   "a growable block's span is listed wrongly");
  }
  verdict.expect(id_.kind != ArenaKind::kGrowable || live_bytes == growable_bytes_,
                 "the growable blocks' bytes are miscounted");
  count += stitched_.size();
  verdict.expect(listed == free, "a free block is in no bin");
  verdict.expect(with_records == deferrals_.size(), "a deferred free has no block");
  verdict.expect(backed == backed_bytes_, "an arena miscounts its memory");
  return verdict.fault();
}

Status audit(const Shards& shards, const Memory& memory) {
  Verdict verdict;
  std::size_t backed_bytes = 0;
  shards.read_each(
      [&](const Books& books) { verdict.add(audit_shard(books, shards, memory, backed_bytes)); });
  std::size_t held_bytes = memory.spare_bytes();
  std::size_t usable_bytes = memory.sleeping_bytes();
  for (const RegionInfo& region : memory.regions()) {
    held_bytes += region.bytes;
    usable_bytes += memory.extent_at(to_address(region.address)).size();
  }
  verdict.expect(usable_bytes == backed_bytes, "the memory and the blocks differ in size");
  verdict.expect(held_bytes == memory.held_bytes(), "the held bytes are wrong");
  verdict.expect(held_bytes <= memory.budget().used_bytes(), "memory is held outside the budget");
  if (verdict.fault() == nullptr) return {};
  return Error(ErrorCode::kCorruption,
               std::string("the pool's books are damaged: ") + verdict.fault());
}

}  // namespace snugfit::detail
