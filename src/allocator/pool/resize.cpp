#include "allocator/pool/policy/sizes.hpp"
#include "allocator/pool/pool.hpp"
#include "allocator/reallocation.hpp"
#include "core/caller.hpp"

namespace snugfit::detail {
namespace {

/// A block's padding is ready only for the stream that got it, and after a shrink any of its
/// streams may still be writing there. Nothing records up to when.
Waits work_of_others(const Waits& users, const Request& request) {
  Waits waits;
  for (const PendingWork& user : users) {
    if (user.timeline.get() == request.timeline) continue;
    if (!StreamTracker::add_work_so_far(waits, user))
      add_wait(waits, *user.timeline, user.timeline->last_mark());
  }
  // A graph touches only the bytes that it was given, and runs after the work that readied them.
  const Timeline* const capturing = request.is_for_graph() ? request.user->origin().get() : nullptr;
  std::erase_if(waits, [&](const PendingWork& work) {
    return work.timeline->is_graph() || work.timeline.get() == capturing ||
           work.timeline.get() == request.timeline || work.timeline->poll_in_passing(work.stamp);
  });
  return waits;
}

}  // namespace

Result<Pool::Resizable> Pool::find_resizable(void* pointer) const {
  Resizable block;
  Status is_awake;
  SNUGFIT_TRY(with_live_block(pointer, [&](const Books& books, NodeId id) {
    block = {describe(books, id),
             books.see(id),
             books.live().users_of(books.nodes(), id),
             books.nodes().lane_of(id).timeline,
             books.arena_of(id).id().kind,
             books.arena_of(id).group().is_graph,
             books.nodes()[id].state == kStitched};
    if (const Result<NodeId> found = books.find_again(block.seen); !found) is_awake = found.error();
  }));
  if (!is_awake) return is_awake.error();
  SNUGFIT_TRY(usable());
  return block;
}

Status Pool::do_resize(void* pointer, std::size_t bytes, const ResizeOptions& options) noexcept {
  return catching([&]() -> Status {
    const Result<Resizable> block = find_resizable(pointer);
    if (!block) return block.error();
    SNUGFIT_TRY(check_resize(block->info, bytes));
    if (bytes == block->seen.bytes) return {};
    return bytes < block->seen.bytes ? shrink(*block, bytes, options.stream)
                                     : grow(*block, bytes, options, /*escalates=*/true);
  });
}

Status Pool::grow(const Resizable& block, std::size_t bytes, const ResizeOptions& options,
                  bool escalates) {
  const Result<CallStream> stream = streams_.for_allocation(options.stream);
  if (!stream) return stream.error();
  // With no stream named, the caller goes on using the block's own.
  const auto is_other = [&](const PendingWork& user) { return user.timeline != stream->timeline; };
  const bool is_for_several =
      options.stream.is_none() && std::ranges::any_of(block.users, is_other);
  Request request = make_request(bytes,
                                 {.stream = options.stream,
                                  .tag = block.info.tag,
                                  .allow_host_wait = options.allow_host_wait,
                                  .synchronous = options.synchronous || is_for_several,
                                  .optional = options.optional},
                                 *stream);
  request.tag = block.info.tag.id();
  request.old = block.seen;
  const Waits on_padding =
      block.seen.bytes < block.seen.size ? work_of_others(block.users, request) : Waits();
  request.on_padding = on_padding;
  const auto needs_the_host = [&](const PendingWork& work) {
    return !may_reuse(request, Reuse::kBehindDeviceWait, *work.timeline, work.stamp) &&
           !work.poll();
  };
  if (!request.may_block && std::ranges::any_of(on_padding, needs_the_host)) {
    return no_room_in_place_error(
        block.info.address, bytes,
        "another stream may still use its padding, and the call may not wait");
  }

  Shard& shard = shards_.owner_of(request.old.address);
  const Result<bool> has_grown =
      !on_padding.empty() ? false
                          : shard.with([&](Books& books) { return books.grow_in_lane(request); });
  if (!has_grown) return has_grown.error();
  if (!*has_grown) {
    const auto attempt = [&](Engine& engine) {
      Outcome outcome = engine.grow(shard, request);
      request.defers |= is<Blocked>(outcome);
      return outcome;
    };
    if (escalates) {
      SNUGFIT_TRY(obtain({.bytes = request.new_bytes(), .kept_bytes = request.old.bytes},
                         urgency_of(request, options.retry_on_failure), attempt));
    } else {
      const Outcome outcome = try_once(attempt);
      if (const auto* error = std::get_if<Error>(&outcome)) return *error;
      if (!is<Served>(outcome))
        return no_room_in_place_error(block.info.address, bytes, "it is full");
    }
  }
  finish_request(request.old.address, request, options.stream, *stream);
  return {};
}

Status Pool::shrink(const Resizable& block, std::size_t bytes, const StreamRef& stream) {
  const Result<Waits> waits = streams_.work_at_free(block.users, stream);
  if (!waits) return waits.error();
  // Its work may reach into the block's padding, which stays.
  const Result<PendingWork> use = streams_.use_by_resize(block.users, stream);
  if (!use) return use.error();
  if (stream.is_none()) streams_.note_unnamed_free();
  const SeenBlock& seen = block.seen;
  const auto cut = [&](std::span<const Range> homes) {
    return shards_.owner_of(seen.address).change([&](Books& books) -> Result<Freed> {
      const Result<NodeId> id = books.find_again(seen);
      if (!id) return id.error();
      if (use->timeline) books.declare_use(*id, *use);
      return books.shrink(*id, bytes, *waits, homes);
    });
  };
  const auto cut_in_view = [&]() -> Result<Freed> {
    SNUGFIT_TRY(wait_for_copies());
    return engine_.with([&](Engine& engine) -> Result<Freed> {
      // It may have been freed, and its view dropped.
      SNUGFIT_TRY(shards_.owner_of(seen.address).with([&](Books& books) {
        return books.find_again(seen);
      }));
      return cut(engine.memory().aliases().homes_of(
          {seen.address + geometry_.size_of(bytes), seen.address + seen.size}));
    });
  };
  const Result<Freed> freed = block.is_stitched ? cut_in_view() : cut({});
  if (!freed) return freed.error();
  after_a_free(*freed, *waits);
  return {};
}

Result<void*> Pool::do_reallocate(void* pointer, std::size_t bytes,
                                  std::size_t alignment) noexcept {
  return catching([&]() -> Result<void*> {
    SNUGFIT_TRY(check_reallocation(*device_, bytes, alignment));
    if (pointer == nullptr) return allocate(bytes, {.alignment = alignment});
    const Result<Resizable> block = find_resizable(pointer);
    if (!block) return block.error();
    const std::size_t old_bytes = block->seen.bytes;
    const bool may_stay = to_address(pointer) % alignment == 0 &&
                          !is_a_remnant(*this, block->info, bytes, geometry_.page_bytes);
    const bool is_large = geometry_.is_paged() && old_bytes >= fewest_bytes_to_remap(geometry_);
    if (may_stay) {
      // Elsewhere a short block may fit between others, with no new page.
      const Status valid = check_resize(block->info, bytes);
      const Status resized = !valid || bytes == old_bytes ? valid
                             : bytes < old_bytes
                                 ? shrink(*block, bytes, {})
                                 : grow(*block, bytes, {.synchronous = true}, is_large);
      if (resized) return pointer;
      if (!calls_for_a_move(resized.error())) return resized.error();
    }
    SNUGFIT_TRY(wait_for_users(streams_, block->users));
    const bool is_shareable = block->kind == ArenaKind::kShareable;
    if (may_stay && is_large && device_->can_remap() && geometry_.page_bytes % alignment == 0 &&
        !is_shareable && !block->is_stitched && !block->is_graphs &&
        !streams_.is_any_capture_on()) {
      Result<void*> moved = remap(*block, bytes);
      if (!moved || *moved != nullptr) return moved;
    }
    return move_by_copying(*this, {block->info, block->users, is_shareable}, bytes, alignment);
  });
}

/// The block gets addresses to double in. Gives null if it must be copied instead.
Result<void*> Pool::remap(const Resizable& block, std::size_t bytes) {
  Request request{.bytes = bytes,
                  .size = geometry_.size_of(bytes),
                  .tag = block.info.tag.id(),
                  .max_bytes = std::min(2 * bytes, kMaxRequestBytes),
                  .old = block.seen,
                  .timeline = block.own_stream.get(),
                  .may_block = true};
  const TagHold hold(shards_.first(), request.tag);
  const Result<Address> address =
      obtain({.bytes = request.new_bytes(), .kept_bytes = request.old.bytes},
             urgency_of(request, false), [&](Engine& engine) -> Outcome {
               Outcome outcome = engine.grow(shards_.owner_of(request.old.address), request);
               request.defers |= is<Blocked>(outcome);
               return outcome;
             });
  if (!address) return address.error();
  return *address != 0 ? hand_over(*address, bytes, true) : nullptr;
}

}  // namespace snugfit::detail
