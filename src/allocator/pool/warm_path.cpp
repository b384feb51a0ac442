#include "allocator/pool/peak.hpp"
#include "allocator/pool/pool.hpp"
#include "core/current_tag.hpp"

namespace snugfit::detail {
namespace {

// A stream moves to a shard of its own after this many collisions within this many allocations.
constexpr unsigned kCollisionsToMove = 16;
constexpr std::uint64_t kCollisionWindow = 1 << 18;

[[gnu::always_inline]] inline bool is_plain(std::size_t bytes, const AllocationOptions& options) {
  const std::size_t alignment = options.alignment;
  const std::uint64_t special = (bytes - 1) / kMaxRequestBytes | (alignment - 1) / kMinAlignment |
                                (alignment & (alignment - 1)) |
                                static_cast<std::uint64_t>(options.group) |
                                to_address(options.address);
  return special == 0 && !options.shareable && !options.synchronous && !options.stream.is_bare();
}

}  // namespace

[[gnu::always_inline]] inline Result<void*> Pool::allocate_locked(
    Shard& shard, std::uint32_t slot, std::size_t bytes,
    const AllocationOptions& options) noexcept {
  shard.last_slot = slot;
  const std::size_t size = align_up(bytes, kMinAlignment);
  Lane* lane = slot < shard.route_count
                   ? shard.routes[slot].lanes[size > state_.largest_small_block]
                   : nullptr;
  if (lane != nullptr && shard.blocks.has_spare() &&
      (shard.live_bytes + bytes <= shard.careful_above || size <= state_.largest_small_block))
      [[likely]] {
    if (const NodeId id = shard.blocks.find(lane->set, size); id != kNoNode) [[likely]] {
      const Address address = shard.hand_out(shard.blocks.take_front(lane->set, id, size), bytes,
                                             effective_tag_id(options.tag));
      const bool may_be_a_peak = shard.live_bytes > shard.share_of_peak;
      shard.lock.unlock();
      if (may_be_a_peak) [[unlikely]]
        update_peak(state_);
      state_.supply.poisoner().allow(address, bytes);
      return to_pointer(address);
    }
  }
  shard.lock.unlock();
  return allocate_slowly(bytes, options);
}

[[gnu::always_inline]] inline Result<void*> Pool::allocate_in_slot(
    std::uint32_t slot, std::size_t bytes, const AllocationOptions& options) noexcept {
  Shard& shard = home_of(slot);
  if (!shard.lock.try_lock()) [[unlikely]]
    return allocate_contended(shard, slot, bytes, options);
  return allocate_locked(shard, slot, bytes, options);
}

Result<void*> Pool::do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept {
  if (!is_plain(bytes, options)) [[unlikely]]
    return allocate_slowly(bytes, options);
  if (state_.streams.needs_a_look()) return allocate_after_a_look(bytes, options);
  const Timeline* timeline = options.stream.timeline();
  return allocate_in_slot(timeline != nullptr ? timeline->slot() : 0, bytes, options);
}

[[gnu::noinline]] Result<void*> Pool::allocate_after_a_look(
    std::size_t bytes, const AllocationOptions& options) noexcept {
  StreamTracker& streams = state_.streams;
  if (streams.wants_finished_memory(options) || !streams.is_ordinary(options.stream)) {
    return allocate_slowly(bytes, options);
  }
  const bool unnamed = options.stream.is_none();
  const Timeline* timeline = unnamed ? streams.unnamed() : options.stream.timeline();
  Result<void*> block =
      allocate_in_slot(timeline != nullptr ? timeline->slot() : 0, bytes, options);
  if (unnamed && timeline != nullptr) streams.order_unnamed_allocation();
  return block;
}

[[gnu::noinline]] Result<void*> Pool::allocate_contended(
    Shard& shard, std::uint32_t slot, std::size_t bytes,
    const AllocationOptions& options) noexcept {
  shard.lock.lock();
  if (shard.last_slot != slot && slot % kHomes != 0 && state_.is_paged()) {
    if (shard.collisions++ == 0 || shard.last_id - shard.first_collision_id > kCollisionWindow) {
      shard.collisions = 1;
      shard.first_collision_id = shard.last_id;
    }
    if (shard.collisions == kCollisionsToMove) {
      shard.collisions = 0;
      shard.lock.unlock();
      rehome(slot);
      return allocate_slowly(bytes, options);
    }
  }
  return allocate_locked(shard, slot, bytes, options);
}

/// `timeline` is the stream's, or null for none on a device that has no default stream.
[[gnu::always_inline]] inline Status Pool::deallocate_in_lane(void* pointer,
                                                              const StreamRef& stream,
                                                              const Timeline* timeline,
                                                              bool small_only) noexcept {
  const Address address = to_address(pointer);
  Shard& shard = owner_of(address);
  shard.lock.lock();
  NodeId& link = shard.live.link_to(shard.blocks, address);
  // No such block gives node 0, which is not live.
  const Node& node = shard.blocks[link];
  const bool too_large = small_only && node.size > state_.largest_small_block;
  if (node.state == kLive && shard.watchers == 0 && !too_large) [[likely]] {
    Lane& lane = shard.lane_of(node);
    if (timeline == lane.timeline.get() || (timeline == nullptr && !lane.needs_its_stream_named))
        [[likely]] {
      // Queued work may still touch a block that is freed on a stream.
      if (!lane.timeline) state_.supply.poisoner().forbid(address, node.size);
      const Stamp now = *lane.clock;
      lane.latest_stamp = now;
      shard.blocks.give(lane.set, shard.take_back(link), now);
      shard.lock.unlock();
      return {};
    }
  }
  shard.lock.unlock();
  return deallocate_slowly(pointer, stream);
}

Status Pool::do_deallocate(void* pointer, const StreamRef& stream) noexcept {
  if (stream.is_bare()) [[unlikely]]
    return deallocate_slowly(pointer, stream);
  if (state_.streams.needs_a_look()) return deallocate_after_a_look(pointer, stream);
  return deallocate_in_lane(pointer, stream, stream.timeline(), false);
}

[[gnu::noinline]] Status Pool::deallocate_after_a_look(void* pointer,
                                                       const StreamRef& stream) noexcept {
  StreamTracker& streams = state_.streams;
  const Timeline* timeline = stream.is_none() ? streams.unnamed() : stream.timeline();
  // With no timeline at all, it is the block's own stream that may be capturing.
  if (timeline == nullptr || !streams.is_ordinary(stream))
    return deallocate_slowly(pointer, stream);
  if (stream.is_none()) streams.note_unnamed_free();
  return deallocate_in_lane(pointer, stream, timeline,
                            !timeline->is_whole_device() && fences_large_frees());
}

}  // namespace snugfit::detail
