#include "allocator/pool/pool.hpp"

namespace snugfit::detail {
namespace {

[[gnu::always_inline]] inline bool is_plain(std::size_t bytes, const AllocationOptions& options) {
  const std::size_t alignment = options.alignment;
  const std::uint64_t special = (bytes - 1) / kMaxRequestBytes | (alignment - 1) / kMinAlignment |
                                (alignment & (alignment - 1)) |
                                static_cast<std::uint64_t>(options.group) |
                                to_address(options.address) | options.max_bytes;
  return special == 0 && !options.shareable && !options.synchronous;
}

}  // namespace

[[gnu::always_inline]] inline Result<void*> Pool::allocate_in_slot(
    std::uint32_t slot, std::size_t bytes, const AllocationOptions& options) noexcept {
  Shard& shard = shards_.home_of(slot);
  if (!shard.try_lock()) [[unlikely]]
    return allocate_after_a_collision(shard, slot, bytes, options);
  const Address address = shard.value().try_allocate(slot, bytes, options.tag);
  const bool may_be_a_peak = shard.value().is_past_its_share();
  shard.unlock();
  if (address == 0) [[unlikely]]
    return allocate_from_other_lanes(shard, slot, bytes, options);
  return hand_over(address, bytes, may_be_a_peak);
}

/// Streams that pass memory round get here on every step.
[[gnu::noinline]] Result<void*> Pool::allocate_from_other_lanes(
    Shard& shard, std::uint32_t slot, std::size_t bytes,
    const AllocationOptions& options) noexcept {
  shard.lock();
  const Address address = shard.value().try_allocate_from_others(slot, bytes, options.tag);
  const bool may_be_a_peak = shard.value().is_past_its_share();
  shard.unlock();
  return address != 0 ? hand_over(address, bytes, may_be_a_peak) : allocate_slowly(bytes, options);
}

Result<void*> Pool::do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept {
  if (!is_plain(bytes, options)) [[unlikely]]
    return allocate_slowly(bytes, options);
  if (options.stream.is_bare()) [[unlikely]]
    return allocate_on_bare(bytes, options);
  if (streams_.needs_a_look()) return allocate_after_a_look(bytes, options);
  const Timeline* timeline = timeline_in(options.stream);
  return allocate_in_slot(timeline != nullptr ? timeline->slot() : 0, bytes, options);
}

[[gnu::noinline]] Result<void*> Pool::allocate_after_a_look(
    std::size_t bytes, const AllocationOptions& options) noexcept {
  if (streams_.wants_finished_memory(options) || !streams_.is_ordinary(options.stream)) {
    return allocate_slowly(bytes, options);
  }
  const bool unnamed = options.stream.is_none();
  const Timeline* timeline = unnamed ? streams_.unnamed() : timeline_in(options.stream);
  Result<void*> block =
      allocate_in_slot(timeline != nullptr ? timeline->slot() : 0, bytes, options);
  if (unnamed && timeline != nullptr) streams_.order_unnamed_allocation();
  return block;
}

[[gnu::noinline]] Result<void*> Pool::allocate_after_a_collision(
    Shard& shard, std::uint32_t slot, std::size_t bytes,
    const AllocationOptions& options) noexcept {
  shard.lock();
  Books& books = shard.value();
  const bool moves = shards_.may_move(slot) && books.note_collision(slot);
  const Address address = moves ? 0 : books.try_allocate(slot, bytes, options.tag);
  const bool may_be_a_peak = books.is_past_its_share();
  shard.unlock();
  if (moves) move_stream(slot);
  return address != 0 ? hand_over(address, bytes, may_be_a_peak) : allocate_slowly(bytes, options);
}

[[gnu::always_inline]] inline Status Pool::deallocate_in_lane(void* pointer,
                                                              const StreamRef& stream,
                                                              const Timeline* timeline,
                                                              bool small_only) noexcept {
  Shard& shard = shards_.owner_of(to_address(pointer));
  shard.lock();
  const bool freed = shard.value().try_free(to_address(pointer), timeline, small_only);
  shard.unlock();
  return freed ? Status() : deallocate_slowly(pointer, stream);
}

Status Pool::do_deallocate(void* pointer, const StreamRef& stream) noexcept {
  if (stream.is_bare()) [[unlikely]]
    return deallocate_on_bare(pointer, stream);
  if (streams_.needs_a_look()) return deallocate_after_a_look(pointer, stream);
  return deallocate_in_lane(pointer, stream, timeline_in(stream), false);
}

[[gnu::noinline]] Status Pool::deallocate_after_a_look(void* pointer,
                                                       const StreamRef& stream) noexcept {
  const Timeline* timeline = stream.is_none() ? streams_.unnamed() : timeline_in(stream);
  // With no timeline at all, it is the block's own stream that may be capturing.
  if (timeline == nullptr || !streams_.is_ordinary(stream))
    return deallocate_slowly(pointer, stream);
  if (stream.is_none()) streams_.note_unnamed_free();
  return deallocate_in_lane(pointer, stream, timeline,
                            !timeline->is_whole_device() && fences_large_frees());
}

}  // namespace snugfit::detail
