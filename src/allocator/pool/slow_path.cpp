#include "allocator/automatic_limit.hpp"
#include "allocator/pool/policy/sizes.hpp"
#include "allocator/pool/pool.hpp"
#include "allocator/put_off_free.hpp"
#include "core/caller.hpp"
#include "core/current_tag.hpp"

namespace snugfit::detail {

Status Pool::check_options(std::size_t bytes, const AllocationOptions& options) const {
  SNUGFIT_TRY(check_request(bytes, options));
  if (bytes == 0 && options.max_bytes == 0) return {};
  SNUGFIT_TRY(usable());
  if (options.max_bytes != 0 && !geometry_.is_paged()) {
    return Error(ErrorCode::kUnsupported,
                 "max_bytes needs a pool that maps pages, not regions" +
                     (fallback_reason_.empty() ? "" : ": " + fallback_reason_));
  }
  if (options.address != nullptr &&
      (options.group == Group{} ||
       to_address(options.address) % alignment_on(*device_, options.alignment) != 0)) {
    return Error(ErrorCode::kInvalidArgument,
                 "a chosen address needs a group, and must be aligned");
  }
  return {};
}

Request Pool::make_request(std::size_t bytes, const AllocationOptions& options,
                           const CallStream& stream) const noexcept {
  // Sizes see to the device's own alignment.
  const bool is_met = options.alignment <= geometry_.block_alignment;
  Request request{.bytes = bytes,
                  .size = geometry_.size_of(bytes),
                  .alignment = is_met ? kMinAlignment : options.alignment,
                  .tag = effective_tag_id(options.tag),
                  .group = options.group,
                  .shareable = options.shareable,
                  .address = to_address(options.address),
                  .max_bytes = options.max_bytes,
                  .user = stream.user().get(),
                  .is_optional = options.optional};
  if (!streams_.wants_finished_memory(options) && !stream.is_blocked) {
    request.timeline = request.user;
    // Without a stream, a block holds no work but what the caller queued with none.
    request.may_queue_a_wait = !options.stream.is_none() && !request.is_capturing();
  }
  request.may_block = options.allow_host_wait && !request.is_announced();
  request.defers = !request.may_block;
  return request;
}

Urgency Pool::urgency_of(const Request& request, bool retries) noexcept {
  return {.max_bytes = request.old.address == 0 ? request.max_bytes : 0,
          .tag = request.tag,
          .may_block = request.may_block,
          .retries = retries,
          .is_optional = request.is_optional};
}

[[gnu::noinline]] Result<void*> Pool::allocate_slowly(std::size_t bytes,
                                                      const AllocationOptions& options) noexcept {
  return catching([&]() -> Result<void*> {
    SNUGFIT_TRY(check_options(bytes, options));
    if (bytes == 0 && options.max_bytes == 0) return nullptr;
    const Result<CallStream> stream = streams_.for_allocation(options.stream);
    if (!stream) return stream.error();
    if (options.stream.is_bare()) {
      slot_of_bare(options.stream.native())
          .store(stream->timeline->slot(), std::memory_order_relaxed);
    }
    Request request = make_request(bytes, options, *stream);

    Shard& shard = shard_for(request);
    const TagHold hold(shard, request.tag);
    Result<Address> address =
        shard.with([&](Books& books) { return allocate_in_lane(books, request); });
    if (address && *address == 0) {
      address = obtain({bytes, request.alignment, request.shareable},
                       urgency_of(request, options.retry_on_failure), [&](Engine& engine) {
                         Outcome outcome = engine.place(shard, request);
                         request.defers |= is<Blocked>(outcome);
                         return outcome;
                       });
    }
    if (!address) return address.error();

    void* const block = finish_request(*address, request, options.stream, *stream);
    if (request.timeline != request.user) {
      ScopeExit undo([&] { (void)deallocate(block); });
      SNUGFIT_TRY(with_live_block(
          block, [&](Books& books, NodeId id) { books.declare_use(id, {stream->user()}); }));
      undo.dismiss();
    }
    return block;
  });
}

void* Pool::finish_request(Address address, const Request& request, const StreamRef& named,
                           const CallStream& stream) noexcept {
  if (named.is_none() && request.timeline != nullptr && !stream.graph)
    streams_.order_unnamed_allocation();
  const auto is_past_its_share = [](const Books& books) { return books.is_past_its_share(); };
  hand_over(address + request.old.bytes, request.new_bytes(),
            shards_.owner_of(address).with(is_past_its_share));
  return to_pointer(address);
}

Shard& Pool::shard_for(const Request& request) noexcept {
  const Timeline* stream = request.is_for_graph() ? request.user->origin().get() : request.timeline;
  const bool is_plain = !request.is_announced() && request.group == Group{} && !request.shareable &&
                        request.max_bytes == 0;
  return is_plain && stream != nullptr ? shards_.home_of(stream->slot()) : shards_.first();
}

/// What takes no more than the shard's lock. Gives 0 if the request needs the engine.
Result<Address> Pool::allocate_in_lane(Books& books, const Request& request) const {
  const Result<ArenaId> arena = books.arena_for(request);
  if (!arena) return arena.error();
  if (request.max_bytes != 0) return Address{0};
  // The warm path may not be looking for captures, and the stream may be about to join one.
  if (books.captures()->empty() || streams_.may_meet_captures())
    books.remember_route(*arena, request);
  if (request.address != 0 || releaser_.was_lost_to_fork() || books.is_due_to_rewind())
    return Address{0};
  const Address address = books.allocate_in_lane(*arena, request);
  // Every lower rung of the ladder is known to fail, and a full pool may get here on every step.
  const bool borrows = address == 0 && arena->kind == ArenaKind::kSmall &&
                       budget_->available_bytes() < geometry_.page_bytes &&
                       books.arena(*arena).has_room_only_for(request.timeline);
  return borrows ? books.allocate_in_lane({arena->group, ArenaKind::kLarge}, request) : address;
}

Outcome Pool::try_once(const std::function<Outcome(Engine&)>& attempt) {
  SNUGFIT_TRY(wait_for_copies());
  return engine_.with([&](Engine& engine) -> Outcome {
    SNUGFIT_TRY(releaser_.start());
    return attempt(engine);
  });
}

Result<Address> Pool::obtain(const Need& need, Urgency urgency,
                             const std::function<Outcome(Engine&)>& attempt) {
  const std::size_t page = need.is_plain ? 0 : geometry_.page_bytes;
  const std::size_t whole =
      round_up(need.kept_bytes + need.bytes, std::max(page, geometry_.block_alignment));
  // In a region that it has already, no block is that large either.
  const bool is_too_large =
      page == 0 && need.kept_bytes == 0 &&
      is_past_largest_allocation(
          *device_, plain_bytes(whole, need.alignment, device_->info().plain_alignment));
  urgency.bytes = need.bytes;
  urgency.page_bytes = std::max<std::size_t>(page, 1);
  if (whole <= cap_to_device_size(*device_, budget_->ceiling_bytes()) && !is_too_large) {
    // The memory under a block may exceed it by a page, or in a region by its alignment.
    urgency.bytes_from_others = need.bytes + (page != 0 ? page : need.alignment);
  } else {
    urgency.retries = false;
  }
  const auto under_the_lock = [&]() -> Outcome {
    const bool is_out_of_reach = need.kept_bytes == 0 && need.bytes > reach_bytes();
    return is_out_of_reach || is_too_large ? Refused{} : try_once(attempt);
  };
  const std::size_t owed = owed_bytes(*budget_);
  const Outcome outcome = escalation_.run(urgency, std::cref(under_the_lock));
  if (const std::size_t borrowed = minus(owed_bytes(*budget_), owed); borrowed > 0) {
    if (is<Served>(outcome)) {
      engine_.with([](Engine& engine) { engine.repayment().note_borrowing(); });
    } else {
      (void)give_back(borrowed, /*wait=*/false);  // It is of more use to the device.
    }
  }
  if (const auto* served = std::get_if<Served>(&outcome)) return served->address;
  if (const auto* error = std::get_if<Error>(&outcome)) return *error;
  const auto& refused = std::get<Refused>(outcome);
  return escalation_.announce(urgency.is_optional ? escalation_.explain_briefly(urgency, refused)
                                                  : explain_refusal(need, urgency, refused));
}

Result<Freed> Pool::free_in_books(void* pointer, const Waits& waits) {
  std::optional<Freed> freed;
  SNUGFIT_TRY(with_live_block(pointer, [&](Books& books, NodeId id) {
    if (!books.is_asleep_alone(id)) freed = books.free(id, waits);
  }));
  if (freed) return *freed;
  prepare_to_wait();
  return engine_.with([&](Engine& engine) -> Result<Freed> {
    bool is_saved = false;
    SNUGFIT_TRY(with_live_block(pointer, [&](Books& books, NodeId id) {
      is_saved = books.is_asleep_alone(id);
      freed = books.free(id, waits);
    }));
    const Address address = to_address(pointer);
    if (is_saved) engine.memory().count_in_copies({address, address + freed->size}, -1);
    return *freed;
  });
}

[[gnu::noinline]] Status Pool::deallocate_slowly(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  return catching([&]() -> Status {
    Waits users;
    SNUGFIT_TRY(with_live_block(pointer, [&](Books& books, NodeId id) {
      users = books.live().users_of(books.nodes(), id);
    }));
    // Nothing is reused in a child that has lost the device.
    const Result<Waits> waits = lost_to_fork_ ? Waits() : streams_.work_at_free(users, stream);
    if (!waits) return waits.error();
    if (stream.is_none()) streams_.note_unnamed_free();
    const Result<Freed> freed = free_in_books(pointer, *waits);
    if (!freed) return freed.error();
    after_a_free(*freed, *waits);
    return {};
  });
}

void Pool::after_a_free(const Freed& freed, const Waits& waits) noexcept {
  const bool fences_all =
      !freed.is_in_a_lane || (freed.size > geometry_.largest_small_block() && fences_large_frees());
  // A fence that cannot be recorded now is recorded when it is first asked about.
  for (const PendingWork& work : waits) {
    const Timeline& timeline = *work.timeline;
    if (timeline.is_bare() || (fences_all && !timeline.is_whole_device())) {
      (void)work.timeline->fence(work.stamp);
    }
  }
  escalation_.note_free();
  if (freed.sets_off_the_alarm && !lost_to_fork_ && !is_copying_) {
    // The block is free either way, and the next free tries again.
    (void)catching([&] {
      return engine_.with([](Engine& engine) { return engine.repayment().answer_alarm(); });
    });
  }
}

Status Pool::record_use(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  return catching([&]() -> Status {
    SNUGFIT_TRY(usable());
    const Result<PendingWork> use = streams_.declared_use(stream);
    if (!use) return use.error();
    SNUGFIT_TRY(with_live_block(pointer, [&](Books& books, NodeId id) {
      if (use->timeline) books.declare_use(id, *use);
    }));
    return PutOffFree::is_being_asked() ? promise_to_graphs(pointer, stream) : Status();
  });
}

Status Pool::promise_to_graphs(void* pointer, const StreamRef& stream) {
  Waits users;
  SNUGFIT_TRY(with_live_block(
      pointer, [&](Books& books, NodeId id) { users = books.live().users_of(books.nodes(), id); }));
  const Result<Waits> unannounced = streams_.graphs_at_free(users, stream);
  if (!unannounced) return unannounced.error();
  return with_live_block(pointer, [&](Books& books, NodeId id) {
    for (const PendingWork& graph : *unannounced) books.declare_use(id, graph);
    books.promise_to_captures(id, users);
  });
}

}  // namespace snugfit::detail
