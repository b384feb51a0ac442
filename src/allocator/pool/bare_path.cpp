// The warm path of a bare handle, on a device that gives streams ids. It finds the handle's
// timeline in the books, which spares it the device's list of streams and that list's lock.
#include "allocator/pool/pool.hpp"

namespace snugfit::detail {

Result<void*> Pool::allocate_on_bare(std::size_t bytes, const AllocationOptions& options) noexcept {
  if (lost_to_fork_ || streams_.wants_finished_memory(options))
    return allocate_slowly(bytes, options);
  const NativeStream native = options.stream.native();
  const std::uint64_t id = streams_.ordinary_id(native);
  const std::uint32_t slot = slot_of_bare(native).load(std::memory_order_relaxed);
  bool may_be_a_peak = false;
  const Address address = shards_.home_of(slot).with([&](Books& books) -> Address {
    Timeline* const timeline = books.timeline_of_route(slot, bytes);
    if (timeline == nullptr || !timeline->stands_for(native, id)) return 0;
    timeline->note_named();
    const Address block = books.try_allocate(slot, bytes, options.tag);
    may_be_a_peak = books.is_past_its_share();
    return block;
  });
  return address != 0 ? hand_over(address, bytes, may_be_a_peak) : allocate_slowly(bytes, options);
}

Status Pool::deallocate_on_bare(void* pointer, const StreamRef& stream) noexcept {
  if (lost_to_fork_ || pointer == nullptr) return deallocate_slowly(pointer, stream);
  const std::uint64_t id = streams_.ordinary_id(stream.native());
  const Address address = to_address(pointer);
  Shard& shard = shards_.owner_of(address);
  const std::shared_ptr<Timeline> timeline =
      shard.with([&](const Books& books) { return books.timeline_of_plain_block(address); });
  if (timeline && timeline->stands_for(stream.native(), id)) {
    timeline->note_named();
    const Result<Stamp> stamp = timeline->mark();
    const auto free = [&](Books& books) { return books.try_free_at(address, *timeline, *stamp); };
    if (stamp && shard.with(free)) return {};
  }
  return deallocate_slowly(pointer, stream);
}

}  // namespace snugfit::detail
