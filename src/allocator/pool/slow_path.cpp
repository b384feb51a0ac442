#include <algorithm>

#include "allocator/pool/diagnosis.hpp"
#include "allocator/pool/free.hpp"
#include "allocator/pool/groups.hpp"
#include "allocator/pool/peak.hpp"
#include "allocator/pool/place.hpp"
#include "allocator/pool/pool.hpp"
#include "allocator/pool/tidy.hpp"
#include "allocator/request.hpp"
#include "core/current_tag.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

Arena* arena_for(const PoolState& pool, const ArenaSet& arenas, const Request& request,
                 const AllocationOptions& options) {
  if (options.address != nullptr) {
    Arena* holder = arenas.large;
    arenas.for_each([&](Arena& arena) {
      const auto after = arena.spans.upper_bound(to_address(options.address));
      if (after == arena.spans.begin()) return;
      const auto span = std::prev(after);
      if (to_address(options.address) - span->first < span->second.bytes) holder = &arena;
    });
    return holder;
  }
  if (options.shareable) return arenas.shareable;
  return request.size <= pool.largest_small_block ? arenas.small : arenas.large;
}

/// Lets the stream's next request of this kind take the warm path, if it is a plain one.
void remember_route(const PoolState& pool, const Request& request, Lane& lane) {
  const Arena& arena = *request.arena;
  if (arena.group != Group{} || arena.kind == ArenaKind::kWholeRegions || request.is_capturing())
    return;
  // The warm path may not be looking for captures, and the stream may be about to join this one.
  if (!pool.captures.empty() && !pool.streams.may_meet_captures()) return;
  Shard& shard = *arena.shard;
  const std::uint32_t slot = request.timeline != nullptr ? request.timeline->slot() : 0;
  if (slot >= shard.route_count) {
    shard.routes.resize(2 * slot + 1);
    shard.route_count = 2 * slot + 1;
  }
  shard.routes[slot].lanes[request.size > pool.largest_small_block] = &lane;
}

}  // namespace

template <typename Body>
Status Pool::with_live_block(const void* pointer, Body&& body) {
  Shard& shard = owner_of(to_address(pointer));
  std::unique_lock lock(shard.lock);
  NodeId& link = shard.live.link_to(shard.blocks, to_address(pointer));
  if (link == kNoNode) {
    lock.unlock();
    return diagnose(*this, state_, pointer);
  }
  body(shard, link);
  return {};
}

[[gnu::noinline]] Result<void*> Pool::allocate_slowly(std::size_t bytes,
                                                      const AllocationOptions& options) noexcept {
  return catching([&]() -> Result<void*> {
    SNUGFIT_TRY(check_request(bytes, options.alignment));
    if (bytes == 0) return nullptr;
    SNUGFIT_TRY(usable());
    Request request{.bytes = bytes,
                    .size = align_up(bytes, kMinAlignment),
                    .alignment = std::max(options.alignment, kMinAlignment),
                    .tag = effective_tag_id(options.tag)};
    if (options.address != nullptr &&
        (options.group == Group{} || to_address(options.address) % request.alignment != 0)) {
      return Error(ErrorCode::kInvalidArgument,
                   "a chosen address needs a group, and must be aligned");
    }
    StreamTracker& streams = state_.streams;
    const Result<CallStream> stream = streams.for_allocation(options.stream);
    if (!stream) return stream.error();
    const bool unnamed = options.stream.is_none();
    request.user = stream->user().get();
    if (!streams.wants_finished_memory(options) && !stream->is_blocked) {
      request.timeline = request.user;
      // Without a stream, a block holds no work but what the caller queued with none.
      request.may_queue_a_wait = !unnamed && !request.is_capturing();
    }
    request.may_block = options.allow_host_wait && !request.is_announced();
    const Result<Address> address = find_memory(request, options);
    if (!address) return address.error();
    void* const block = to_pointer(*address);
    state_.supply.poisoner().allow(*address, bytes);
    if (request.timeline != request.user) {
      ScopeExit undo([&] { (void)deallocate(block); });
      SNUGFIT_TRY(with_live_block(
          block, [&](Shard& shard, NodeId id) { declare_use(shard, id, {stream->user()}); }));
      undo.dismiss();
    }
    update_peak_for(state_, owner_of(*address));
    if (unnamed && request.timeline != nullptr && !stream->graph)
      streams.order_unnamed_allocation();
    return block;
  });
}

Result<ArenaSet> Pool::route(const Request& request, const AllocationOptions& options,
                             std::unique_lock<SpinLock>& lock) {
  const bool capturing = request.is_announced();
  const bool in_main = capturing || options.group != Group{} || options.shareable;
  const Timeline* stream = request.is_for_graph() ? request.user->origin().get() : request.timeline;
  Shard& shard = in_main || stream == nullptr ? state_.main : home_of(stream->slot());
  lock = std::unique_lock(shard.lock);
  const GroupState* group = capturing ? state_.capture_of(request.user) : nullptr;
  if (options.group != Group{}) {
    const Result<GroupState*> named = find_group(state_, options.group);
    if (!named) return named.error();
    group = *named;
  }
  if (group == nullptr) return shard.plain;
  if (group->arenas.large->asleep) {
    return Error(ErrorCode::kFailedPrecondition, "the group is asleep; wake it before allocating");
  }
  return group->arenas;
}

Result<Address> Pool::find_memory(Request& request, const AllocationOptions& options) {
  Address address = 0;
  {
    std::unique_lock<SpinLock> lock;
    const Result<ArenaSet> arenas = route(request, options, lock);
    if (!arenas) return arenas.error();
    request.arena = arena_for(state_, *arenas, request, options);
    Shard& shard = *request.arena->shard;
    const bool needs_housekeeping =
        (shard.start_afresh && request.arena->group == Group{}) || releaser_.was_lost_to_fork();
    if (options.address == nullptr && !needs_housekeeping) {
      Lane& lane = shard.lane_for(*request.arena, request.timeline);
      remember_route(state_, request, lane);
      address = place_in_lane(state_, request, lane);
      if (address != 0) return address;
    }
  }
  SNUGFIT_TRY(obtain(request.bytes, request.alignment, request.may_block, options.retry_on_failure,
                     [&] { return try_to_place(request, options, address); }));
  return address;
}

Attempt Pool::try_to_place(Request& request, const AllocationOptions& options, Address& address) {
  ++request.attempts;
  SNUGFIT_TRY(releaser_.start());
  SNUGFIT_TRY(tidy(state_));
  // Again each time: a group may have been released or put to sleep meanwhile.
  std::unique_lock<SpinLock> lock;
  const Result<ArenaSet> arenas = route(request, options, lock);
  if (!arenas) return arenas.error();
  request.arena = arena_for(state_, *arenas, request, options);
  // Everything that the warm path needs is made now, so that the stream's next request is warm.
  remember_route(state_, request, request.arena->shard->lane_for(*request.arena, request.timeline));
  lock.unlock();
  if (options.address != nullptr) {
    return place_at(state_, request, address = to_address(options.address));
  }
  Attempt attempt = place(state_, request, address);
  if (!attempt || !*attempt || (*attempt)->wait.timeline) return attempt;
  if (request.arena->kind != ArenaKind::kSmallPages) return attempt;
  // With no page to be had, a small block can still fill a gap between large ones.
  request.arena = arenas->large;
  Attempt among_large = place(state_, request, address);
  return among_large && *among_large && !(*among_large)->wait.timeline ? attempt : among_large;
}

[[gnu::noinline]] Status Pool::deallocate_slowly(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  return catching([&]() -> Status {
    Waits users;
    SNUGFIT_TRY(
        with_live_block(pointer, [&](Shard& shard, NodeId id) { users = users_of(shard, id); }));
    // Nothing is reused in a child that has lost the device.
    const Result<Waits> waits =
        lost_to_fork_ ? Waits() : state_.streams.work_at_free(users, stream);
    if (!waits) return waits.error();
    if (stream.is_none()) state_.streams.note_unnamed_free();
    bool watched = false;
    bool fences_all = false;
    SNUGFIT_TRY(with_live_block(pointer, [&](Shard& shard, NodeId& link) {
      const bool is_large = shard.blocks[link].size > state_.largest_small_block;
      const bool in_a_lane = free_block(state_, shard, link, *waits);
      fences_all = !in_a_lane || (is_large && fences_large_frees());
      watched = shard.watchers > 0;
    }));
    // A fence that cannot be recorded now is recorded when it is first asked about.
    for (const PendingWork& work : *waits) {
      const Timeline& timeline = *work.timeline;
      if (timeline.is_bare() || (fences_all && !timeline.is_whole_device())) {
        (void)work.timeline->fence(work.stamp);
      }
    }
    if (watched) freed_.raise();
    return {};
  });
}

Status Pool::record_use(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  return catching([&]() -> Status {
    SNUGFIT_TRY(usable());
    const Result<PendingWork> use = state_.streams.declared_use(stream);
    if (!use) return use.error();
    return with_live_block(pointer, [&](Shard& shard, NodeId id) {
      if (use->timeline) declare_use(shard, id, *use);
    });
  });
}

}  // namespace snugfit::detail
