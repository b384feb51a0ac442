// Blocks that lie in a view, and the pieces at home that stand for their bytes.
#include "allocator/pool/books/books.hpp"
#include "core/status.hpp"

namespace snugfit::detail {

void Books::list_free_memory(const Request& request, Depth depth, Survey& survey) {
  survey.clear();
  for (const ArenaKind kind : {ArenaKind::kSmall, ArenaKind::kLarge}) {
    arena({.kind = kind}).add_largest_free(request, depth, survey);
  }
  std::ranges::sort(survey.nodes, {}, [this](NodeId id) { return nodes_[id].offset; });
  survey.nodes.erase(std::unique(survey.nodes.begin(), survey.nodes.end()), survey.nodes.end());
  NodeId last = kNoNode;
  for (const NodeId id : survey.nodes) {
    // Two spans may lie end to end, but no claim can cross from one to the other.
    if (nodes_[id].before != std::exchange(last, id)) survey.runs.push_back({nodes_[id].offset});
    survey.runs.back().end = nodes_[id].end();
    const auto is_own = [&](Timeline& timeline, Stamp) { return &timeline == request.timeline; };
    if (!arena_of(id).all_work(id, is_own))
      survey.behind_waits.push_back({nodes_[id].offset, nodes_[id].end()});
  }
}

ViewClaim Books::claim_in_view(const Survey& survey, std::span<const Alias> pieces,
                               const Request& request) {
  std::vector<Range> homes;
  for (const Alias& piece : pieces) homes.push_back(piece.home);
  std::ranges::sort(homes, {}, &Range::begin);
  // All the nodes are looked up first, as claims change them. What a claim leaves of its last node
  // keeps the id, so in address order each of these stays good.
  std::vector<std::pair<NodeId, Range>> parts;
  for (const Range& home : homes) {
    const NodeId first = *std::ranges::upper_bound(survey.nodes, home.begin, {},
                                                   [this](NodeId id) { return nodes_[id].end(); });
    if (!parts.empty() && parts.back().first == first && parts.back().second.end == home.begin) {
      parts.back().second.end = home.end;
    } else {
      parts.emplace_back(first, home);
    }
  }

  ViewClaim claim{range_of(pieces)};
  Arena& large = arena({});
  large.add_stitched(claim.block, parts.size(), large.lane_for(request.timeline));
  views_.pin(claim.block.begin);
  ScopeExit undo([&] { put_back(claim); });
  claim.pieces.reserve(parts.size());
  for (const auto& [first, home] : parts) {
    const Waits& waits = claim.pieces.emplace_back(arena_of(first).claim(first, home)).waits;
    claim.waits.insert(claim.waits.end(), waits.begin(), waits.end());
  }
  merge_waits(claim.waits);
  live_.fit_table(nodes_);
  undo.dismiss();
  return claim;
}

void Books::put_back(const ViewClaim& claim) noexcept {
  for (const Claim& piece : claim.pieces) put_back(piece);
  remove_stitched(claim.block.begin);
}

void Books::hand_out(const ViewClaim& claim, const Request& request) noexcept {
  Stitched& stitched = arena({}).stitched_at(claim.block.begin);
  for (const Claim& piece : claim.pieces) {
    stitched.pieces.push_back(arena(piece.arena).end_as_piece(piece));
  }
  live_.add(nodes_, stitched.block, request.bytes, request.tag);
  nodes_[stitched.block].state = kStitched;
}

void Books::remove_stitched(Address address) noexcept {
  arena({}).remove_stitched(address);
  views_.unpin(address);
}

void Arena::add_stitched(Range block, std::size_t pieces, const Lane& lane) {
  nodes_.reserve(1);
  Stitched added;
  added.pieces.reserve(pieces);
  Stitched& stitched = stitched_[block.begin] = std::move(added);
  stitched.block = nodes_.append(kNoNode, block.begin, block.size());
  nodes_[stitched.block].owner = lane.set.id | Node::kTaken;
  nodes_[stitched.block].state = kClaimed;
}

void Arena::remove_stitched(Address address) noexcept {
  nodes_.erase_chain(stitched_.extract(address).mapped().block);
}

}  // namespace snugfit::detail
