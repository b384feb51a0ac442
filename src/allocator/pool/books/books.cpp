#include "allocator/pool/books/books.hpp"

#include "allocator/put_off_free.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// A stream moves to a shard of its own after this many collisions within this many allocations.
constexpr unsigned kCollisionsToMove = 16;
constexpr std::uint64_t kCollisionWindow = 1 << 18;

// What pays for reading a block: a part of each allocation and free, and the bytes that the search
// may spare the driver.
constexpr std::uint64_t kReadsPerCall = 4;
constexpr std::size_t kBytesPerRead = 16 * kKiB;

// Looking for spent lanes reads every lane and node, so it waits for new lanes in proportion.
constexpr std::size_t kFewestNewLanes = 32;
constexpr std::size_t kNodesPerNewLane = 128;

}  // namespace

Books::Books(unsigned index, const Geometry& geometry, Poisoner poisoner)
    : poisoner_(poisoner),
      largest_small_block_(geometry.largest_small_block()),
      alignment_mask_(geometry.block_alignment - 1),
      live_(index),
      index_(index),
      geometry_(geometry),
      captures_(std::make_shared<const std::vector<Capture>>()) {
  add_group(Group{});
}

bool Books::note_collision(std::uint32_t slot) noexcept {
  if (slot == last_slot_) return false;
  if (collisions_ == 0 || live_.last_id() - first_collision_id_ > kCollisionWindow) {
    collisions_ = 0;
    first_collision_id_ = live_.last_id();
  }
  collisions_ = (collisions_ + 1) % kCollisionsToMove;
  return collisions_ == 0;
}

Result<ArenaId> Books::arena_for(const Request& request) const {
  const Capture* const capture = request.is_announced() ? capture_of(request.user) : nullptr;
  ArenaId id{request.group == Group{} && capture != nullptr ? capture->graph : request.group};
  if (id.group != Group{}) {
    const Result<GroupState> state = group_state(id.group);
    if (!state) return state.error();
    if (state->is_asleep) {
      return Error(ErrorCode::kFailedPrecondition,
                   "the group is asleep; wake it before allocating");
    }
  }
  if (request.address != 0) return id;
  if (request.max_bytes != 0) return ArenaId{id.group, ArenaKind::kGrowable};
  if (request.size <= largest_small_block_) id.kind = ArenaKind::kSmall;
  if (request.shareable) id.kind = ArenaKind::kShareable;
  return id;
}

Arena& Books::arena(ArenaId id) {
  GroupBooks& group = groups_.find(id.group)->second;
  std::unique_ptr<Arena>& arena = group.arenas[static_cast<std::size_t>(id.kind)];
  if (!arena) arena = std::make_unique<Arena>(nodes_, geometry_, id, group.state);
  return *arena;
}

Address Books::allocate_in_lane(ArenaId id, const Request& request) {
  Arena& home = arena(id);
  live_.fit_table(nodes_);
  Lane& lane = home.lane_for(request.timeline);
  NodeId block = home.take_from(lane, request);
  if (block == kNoNode) block = home.take_from_others(lane, request);
  return block != kNoNode ? live_.add(nodes_, block, request.bytes, request.tag) : 0;
}

Address Books::try_allocate_from_others(std::uint32_t slot, std::size_t bytes,
                                        const Tag& tag) noexcept {
  const Request request{.bytes = bytes, .size = size_of(bytes), .tag = effective_tag_id(tag)};
  Lane* const lane = route(slot, request.size);
  if (lane == nullptr || nodes_.capacity_for(2) > nodes_.capacity() ||
      !live_.tags().can_count(request.tag))
    return 0;
  const NodeId block = lane->arena->take_from_others(*lane, request);
  return block != kNoNode ? live_.add(nodes_, block, bytes, request.tag) : 0;
}

void Books::remember_route(ArenaId id, const Request& request) {
  if (id.group != Group{} || request.shareable || request.is_capturing() || is_due_to_rewind_)
    return;
  const std::uint32_t slot = request.timeline != nullptr ? request.timeline->slot() : 0;
  if (slot >= route_count_) {
    routes_.resize(2 * slot + 1);
    route_count_ = 2 * slot + 1;
  }
  routes_[slot][request.size > largest_small_block_] = &arena(id).lane_for(request.timeline);
  turn_to(last_slot_);
}

std::int64_t Books::search_credit() const noexcept {
  return static_cast<std::int64_t>(kReadsPerCall * live_.calls());
}

bool Books::pay_for_whole_search(ArenaId id, const Request& request) {
  search_debt_ -= static_cast<std::int64_t>(request.size / kBytesPerRead);
  if (search_debt_ > search_credit()) return false;
  search_debt_ +=
      static_cast<std::int64_t>(std::max(arena(id).cost_of_whole_search(), nodes_.queued()));
  return true;
}

std::optional<Claim> Books::claim_address(ArenaId id, const Request& request) {
  live_.fit_table(nodes_);
  const Range block{request.address, request.address + request.size};
  // Blocks are mostly brought back in address order.
  const NodeId near = find_live(std::exchange(last_chosen_address_, request.address));
  for (const std::unique_ptr<Arena>& arena : groups_.at(id.group).arenas) {
    const bool is_shared = arena && arena->id().kind != ArenaKind::kGrowable;
    const NodeId first = is_shared ? arena->node_at(block.begin, near) : kNoNode;
    for (NodeId next = first; nodes_[next].is_free() && !arena->is_gap(next);
         next = nodes_[next].after) {
      if (nodes_[next].end() < block.end) continue;
      arena->lane_for(request.timeline);
      return arena->claim(first, block);
    }
  }
  return std::nullopt;
}

void Books::hand_out(const Claim& claim, const Request& request) noexcept {
  Arena& home = arena(claim.arena);
  make_live(home, home.end_as_block(claim, home.lane_for(request.timeline)), request);
}

void Books::make_live(Arena& home, NodeId id, const Request& request) noexcept {
  const Address address = live_.add(nodes_, id, request.bytes, request.tag);
  if (request.max_bytes == 0) return;
  nodes_[id].state = kShared;
  home.occupy(address, request.max_bytes);
  home.note_resize(0, nodes_[id].size);
}

void Books::leave_span(Arena& home, Range block) noexcept {
  if (home.id().kind != ArenaKind::kGrowable) return;
  home.vacate(block.begin);
  home.note_resize(block.size(), 0);
}

void Books::declare_use(NodeId id, const PendingWork& use) {
  const bool is_own = nodes_.lane_of(id).timeline == use.timeline;
  if (!is_own || !use.timeline->covers_unnamed_work()) live_.add_user(nodes_, id, use);
}

/// A graph may have captured work on any block that is older than its capture, declared or not.
/// Under PyTorch's contract, keeping such a block is the caller's business.
std::vector<Group> Books::graphs_that_keep(NodeId id, const Waits& waits) const {
  std::vector<Group> graphs;
  const auto is_callers = [](const PendingWork& work) { return work.timeline->is_whole_device(); };
  for (const Capture& capture : *captures_) {
    if (arena_of(id).id().group == capture.graph || std::ranges::any_of(waits, is_callers) ||
        PutOffFree::is_being_made())
      continue;
    const auto is_captured = [&](const PendingWork& work) {
      return capture.has_stream(work.timeline.get());
    };
    if (nodes_[id].stamp <= capture.last_older_ids[index_] ||
        std::ranges::any_of(waits, is_captured)) {
      graphs.push_back(capture.graph);
    }
  }
  for (auto next = promised_.lower_bound({id, {}}); next != promised_.end() && next->first == id;
       ++next) {
    if (std::ranges::find(graphs, next->second) == graphs.end()) graphs.push_back(next->second);
  }
  return graphs;
}

void Books::promise_to_captures(NodeId id, const Waits& users) {
  for (const Group graph : graphs_that_keep(id, users)) {
    promised_.emplace(id, graph);
    if (nodes_[id].state == kLive) nodes_[id].state = kShared;
  }
}

/// Does all that can fail of freeing `pieces`, which are all of a live block or its end.
Books::PreparedFree Books::prepare_free(NodeId block, std::span<const NodeId> pieces,
                                        const Waits& waits) {
  const bool is_stitched = nodes_[block].state == kStitched;
  const std::vector<Group> graphs = graphs_that_keep(block, waits);
  PreparedFree prepared;
  for (const Group graph : graphs) {
    for (const NodeId piece : pieces) prepared.kept.emplace(graph, piece);
    if (is_stitched) prepared.kept_in_view.emplace(graph, nodes_[block].offset);
  }
  if (is_stitched) views_.add_use(nodes_[block].offset, waits);
  ScopeExit cancel([&] {
    for (const NodeId piece : pieces) arena_of(piece).cancel_free(piece);
  });
  for (const NodeId piece : pieces) {
    arena_of(piece).prepare_free(piece, waits, static_cast<unsigned>(graphs.size()));
  }
  cancel.dismiss();
  return prepared;
}

/// The live bytes have been lowered already.
Freed Books::finish_free(Range range, std::span<const NodeId> pieces, const Waits& waits,
                         PreparedFree& prepared) noexcept {
  bool is_in_a_lane = true;
  for (const NodeId piece : pieces) is_in_a_lane &= arena_of(piece).free(piece, waits);
  for (const auto& entry : prepared.kept_in_view) views_.pin(entry.second);
  kept_in_views_.merge(prepared.kept_in_view);
  kept_for_graphs_.merge(prepared.kept);
  if (live_.bytes() <= trough_bytes_) reach_trough();
  if (is_in_a_lane && waits.empty()) poisoner_.forbid(range.begin, range.size());
  return {range.size(), is_in_a_lane,
          live_.bytes() < floor_bytes_ || live_.frees() > watched_from_};
}

Freed Books::free(NodeId id, const Waits& waits) {
  const Node node = nodes_[id];
  Arena& home = arena_of(id);
  const bool is_stitched = node.state == kStitched;
  const std::span<const NodeId> pieces =
      is_stitched ? home.stitched_at(node.offset).pieces : std::span(&id, node.size > 0 ? 1 : 0);
  PreparedFree prepared = prepare_free(id, pieces, waits);

  if (home.group().is_asleep) sleeping_bytes_ -= LiveBlocks::requested_bytes(node);
  live_.forget_users(id);
  promised_.erase(promised_.lower_bound({id, {}}), promised_.lower_bound({id + 1, {}}));
  live_.remove(nodes_, live_.link_to(nodes_, node.offset));
  leave_span(home, {node.offset, node.end()});
  if (node.size == 0) nodes_.absorb_after(node.before);
  const Freed freed = finish_free({node.offset, node.end()}, pieces, waits, prepared);
  if (is_stitched) remove_stitched(node.offset);
  return freed;
}

Result<GroupState> Books::group_state(Group group) const {
  const auto found = groups_.find(group);
  if (group != Group{} && found != groups_.end() && !found->second.state.is_released) {
    return found->second.state;
  }
  return Error(ErrorCode::kNotFound, "group " + std::to_string(static_cast<std::uint64_t>(group)) +
                                         " is not this pool's, or was released");
}

void Books::set_group_state(Group group, const GroupState& state) noexcept {
  const GroupState old = std::exchange(groups_.find(group)->second.state, state);
  if (old.is_asleep != state.is_asleep) {
    const auto count = [&](const Arena& arena) {
      arena.for_each_node([&](NodeId id) {
        if (!is_live(nodes_[id])) return;
        const std::size_t bytes = LiveBlocks::requested_bytes(nodes_[id]);
        sleeping_bytes_ = state.is_asleep ? sleeping_bytes_ + bytes : sleeping_bytes_ - bytes;
        nodes_[id].state = kShared;
      });
    };
    for_each_arena(count, group);
  }
  if ((!old.is_graph && !old.is_asleep) || state.is_graph || state.is_asleep) return;
  // Searches for idle memory have been passing its blocks over.
  const auto requeue = [this](const Arena& arena) {
    arena.for_each_node([&](NodeId id) {
      if (nodes_[id].is_free()) nodes_.queue(id);
    });
  };
  for_each_arena(requeue, group);
}

void Books::for_each_live_in(Group group, const std::function<void(Range)>& visit) const noexcept {
  const auto show = [this, &visit](const Arena& arena) {
    arena.for_each_node([&](NodeId id) {
      if (is_live(nodes_[id])) visit({nodes_[id].offset, nodes_[id].end()});
    });
  };
  for_each_arena(show, group);
}

std::optional<std::vector<Range>> Books::remove_if_empty(Group group) {
  const auto found = groups_.find(group);
  if (found == groups_.end() || !found->second.state.is_released) return std::nullopt;
  std::vector<Range> spans;
  for (const std::unique_ptr<Arena>& arena : found->second.arenas) {
    if (!arena) continue;
    // The engine removes growable blocks' spans one by one.
    const bool is_apart = arena->id().kind == ArenaKind::kGrowable;
    if (is_apart ? arena->span_bytes() > 0 : arena->has_memory()) return std::nullopt;
    for (const Range& span : arena->spans()) spans.push_back(span);
  }
  litter().deferrals.push_back({.waits = {found->second.state.last_replay}});
  groups_.erase(found);
  return spans;
}

void Books::set_captures(CaptureList captures) noexcept {
  captures_ = std::move(captures);
  set_waiters(waiters_);
  if (!captures_->empty()) forget_routes();
}

const Capture* Books::capture_of(const Timeline* timeline) const noexcept {
  for (const Capture& capture : *captures_) {
    if (capture.has_stream(timeline)) return &capture;
  }
  return nullptr;
}

void Books::add_wait_to_kept(Group graph, const PendingWork& work) {
  for (auto [kept, end] = kept_for_graphs_.equal_range(graph); kept != end; ++kept) {
    arena_of(kept->second).add_wait_to_kept(kept->second, work);
  }
  for (auto [kept, end] = kept_in_views_.equal_range(graph); kept != end; ++kept) {
    views_.add_use(kept->second, {work});
  }
  for (const auto& [id, keeper] : promised_) {
    if (keeper == graph) declare_use(id, work);
  }
}

void Books::stop_keeping(Group graph) noexcept {
  for (auto [kept, end] = kept_for_graphs_.equal_range(graph); kept != end;
       kept = kept_for_graphs_.erase(kept)) {
    arena_of(kept->second).stop_keeping(kept->second);
  }
  for (auto [kept, end] = kept_in_views_.equal_range(graph); kept != end;
       kept = kept_in_views_.erase(kept)) {
    views_.unpin(kept->second);
  }
  std::erase_if(promised_, [&](const auto& promise) { return promise.second == graph; });
}

bool Books::has_many_new_lanes() const noexcept {
  return nodes_.lane_count() >=
         2 * lanes_after_last_look_ + kFewestNewLanes + nodes_.capacity() / kNodesPerNewLane;
}

void Books::remove_spent_lanes() {
  const ScopeExit unroute([&] {
    for (const Lane& lane : litter().lanes) {
      if (lane.timeline->slot() < route_count_) routes_[lane.timeline->slot()] = {};
    }
    turn_to(last_slot_);
  });
  change_arenas([](Arena& arena) { arena.remove_spent_lanes(); });
  views_.forget_finished_work();
  lanes_after_last_look_ = nodes_.lane_count();
}

void Books::for_each_arena(const std::function<void(const Arena&)>& visit,
                           std::optional<Group> only) const {
  auto [group, end] = only ? groups_.equal_range(*only) : std::pair(groups_.begin(), groups_.end());
  for (; group != end; ++group) {
    for (const std::unique_ptr<Arena>& arena : group->second.arenas) {
      if (arena) visit(*arena);
    }
  }
}

}  // namespace snugfit::detail
