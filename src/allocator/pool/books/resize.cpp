// Live blocks that grow, shrink or move.
#include "allocator/pool/books/books.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {

SeenBlock Books::see(NodeId id) const noexcept {
  const Node& node = nodes_[id];
  return {node.offset, node.stamp, LiveBlocks::requested_bytes(node), node.size};
}

Result<NodeId> Books::find_again(const SeenBlock& block) const {
  const NodeId id = find_live(block.address);
  if (id == kNoNode || see(id).id != block.id || see(id).bytes != block.bytes)
    return changed_meanwhile_error(to_pointer(block.address));
  if (!arena_of(id).group().is_asleep) return id;
  return Error(ErrorCode::kFailedPrecondition, "the block at " +
                                                   format_address(to_pointer(block.address)) +
                                                   " is asleep; wake its group before resizing it");
}

/// A node of no bytes can lie only at the start of a span, where it splits no page.
std::size_t Books::size_after_resize(NodeId id, std::size_t bytes) const noexcept {
  if (bytes > 0) return size_of(bytes);
  return nodes_[nodes_[id].before].size == 0 ? 0 : kMinAlignment;
}

void Books::note_resize(NodeId id, const SeenBlock& old, std::size_t bytes) noexcept {
  live_.resize(nodes_[id], old.bytes, bytes);
  arena_of(id).note_resize(old.size, nodes_[id].size);
}

/// The new bytes may hold that stream's earlier work, so a free must wait for it as it does for the
/// stream that allocated the block. An older mark of a bare handle would not cover that.
void Books::declare_resizer(NodeId id, const Request& request) {
  if (request.user != nullptr) declare_use(id, {request.user->shared_from_this()});
}

Result<bool> Books::grow_in_lane(const Request& request) {
  const Result<NodeId> id = find_again(request.old);
  if (!id) return id.error();
  const std::size_t more = request.size - request.old.size;
  if (more > 0 && !arena_of(*id).can_grow_in_lane(*id, more, request)) return false;
  nodes_.reserve(2);
  declare_resizer(*id, request);
  if (more > 0) arena_of(*id).grow_in_lane(*id, more);
  note_resize(*id, request.old, request.bytes);
  return true;
}

Result<std::optional<Claim>> Books::claim_extension(const Request& request) {
  const Result<NodeId> id = find_again(request.old);
  if (!id) return id.error();
  Arena& home = arena_of(*id);
  const Range range{nodes_[*id].end(), request.old.address + request.size};
  if (range.size() == 0) return std::optional<Claim>();
  if (!home.can_claim(nodes_[*id].after, range, request)) {
    return no_room_in_place_error(to_pointer(request.old.address), request.bytes,
                                  home.id().kind == ArenaKind::kGrowable
                                      ? "a graph keeps bytes that it has given up"
                                      : "what follows it is not free; allocate it with max_bytes");
  }
  home.lane_for(request.timeline);
  return std::optional(home.claim(nodes_[*id].after, range));
}

Status Books::extend(const std::optional<Claim>& claim, const Request& request) noexcept {
  const Result<NodeId> id = catching([&] {
    Result<NodeId> found = find_again(request.old);
    if (found) declare_resizer(*found, request);
    return found;
  });
  if (claim) {
    Arena& home = arena(claim->arena);
    id ? home.end_as_growth(*claim, *id, home.lane_for(request.timeline))
       : home.put_back_filled(*claim);
  }
  if (!id) return id.error();
  note_resize(*id, request.old, request.bytes);
  return {};
}

/// Splits the pieces where the `homes` begin and end, and lists those that lie within them.
std::vector<NodeId> Books::cut_pieces(Stitched& stitched, std::span<const Range> homes) {
  std::vector<NodeId>& pieces = stitched.pieces;
  std::vector<NodeId> inside;
  pieces.reserve(pieces.size() + 2 * homes.size());
  nodes_.reserve(2 * homes.size());
  const auto first_past = [&](Address address) {
    return std::ranges::upper_bound(pieces, address, {},
                                    [&](NodeId id) { return nodes_[id].end(); });
  };
  for (const Range& home : homes) {
    for (const Address edge : {home.begin, home.end}) {
      const auto piece = first_past(edge);
      if (piece == pieces.end() || nodes_[*piece].offset >= edge) continue;
      pieces.insert(piece + 1, nodes_.split_off(*piece, edge - nodes_[*piece].offset));
    }
    for (auto piece = first_past(home.begin);
         piece != pieces.end() && nodes_[*piece].offset < home.end; ++piece) {
      inside.push_back(*piece);
    }
  }
  return inside;
}

Freed Books::shrink(NodeId id, std::size_t bytes, const Waits& waits,
                    std::span<const Range> homes) {
  const SeenBlock old = see(id);
  const std::size_t size = size_after_resize(id, bytes);
  Stitched* const stitched =
      nodes_[id].state == kStitched ? &arena_of(id).stitched_at(old.address) : nullptr;
  std::vector<NodeId> pieces;
  if (stitched != nullptr) {
    pieces = cut_pieces(*stitched, homes);
  } else if (size < old.size) {
    nodes_.reserve(1);
    pieces.resize(1);
    pieces[0] = nodes_.split_off(id, size);
  }
  ScopeExit rejoin([&] {
    if (nodes_[id].size < old.size) nodes_.absorb_after(id);
  });
  PreparedFree prepared = prepare_free(id, pieces, waits);
  rejoin.dismiss();

  if (stitched != nullptr) {
    std::ranges::sort(pieces);
    std::erase_if(stitched->pieces,
                  [&](NodeId piece) { return std::ranges::binary_search(pieces, piece); });
    nodes_[id].size = size;
  }
  note_resize(id, old, bytes);
  return finish_free({old.address + bytes, old.address + old.size}, pieces, waits, prepared);
}

void Books::hand_out_empty(ArenaId id, Address address, const Request& request) {
  Arena& home = arena(id);
  fit_table();
  make_live(home, home.add_empty_block(address, home.lane_for(request.timeline)), request);
}

void Books::begin_move(NodeId id) {
  nodes_.reserve(2);
  nodes_for_the_move_ = nodes_.append(kNoNode, 0, 0);
  nodes_.append(nodes_for_the_move_, 0, 0);
  nodes_[moving_ = id].state = kShared;
}

void Books::cancel_move() noexcept {
  nodes_.erase_chain(nodes_for_the_move_);
  moving_ = kNoNode;
}

LiveBlocks::UserRecord Books::end_move(Range moved) noexcept {
  const NodeId id = moving_;
  cancel_move();
  const Node node = nodes_[id];
  Arena& home = arena_of(id);
  LiveBlocks::UserRecord users = live_.forget_users(id);
  live_.remove(nodes_, live_.link_to(nodes_, node.offset));
  leave_span(home, {node.offset, node.end()});
  const auto free_edge = [&](NodeId edge) {
    poisoner_.forbid(nodes_[edge].offset, nodes_[edge].size);
    home.free(edge, {});
  };
  if (moved.begin > node.offset) free_edge(nodes_.split(id, moved.begin - node.offset));
  if (moved.end < node.end()) free_edge(nodes_.split_off(id, moved.size()));
  home.free_as_gap(id);
  return users;
}

}  // namespace snugfit::detail
