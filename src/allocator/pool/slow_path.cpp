#include "allocator/automatic_limit.hpp"
#include "allocator/pool/pool.hpp"
#include "core/caller.hpp"
#include "core/current_tag.hpp"

namespace snugfit::detail {
namespace {

Request make_request(std::size_t bytes, const AllocationOptions& options, const CallStream& stream,
                     bool wants_finished_memory) {
  Request request{.bytes = bytes,
                  .size = align_up(bytes, kMinAlignment),
                  .alignment = std::max(options.alignment, kMinAlignment),
                  .tag = effective_tag_id(options.tag),
                  .group = options.group,
                  .shareable = options.shareable,
                  .address = to_address(options.address),
                  .user = stream.user().get()};
  if (!wants_finished_memory && !stream.is_blocked) {
    request.timeline = request.user;
    // Without a stream, a block holds no work but what the caller queued with none.
    request.may_queue_a_wait = !options.stream.is_none() && !request.is_capturing();
  }
  request.may_block = options.allow_host_wait && !request.is_announced();
  request.defers = !request.may_block;
  return request;
}

}  // namespace

[[gnu::noinline]] Result<void*> Pool::allocate_slowly(std::size_t bytes,
                                                      const AllocationOptions& options) noexcept {
  return catching([&]() -> Result<void*> {
    SNUGFIT_TRY(check_request(bytes, options.alignment));
    if (bytes == 0) return nullptr;
    SNUGFIT_TRY(usable());
    if (options.address != nullptr &&
        (options.group == Group{} ||
         to_address(options.address) % std::max(options.alignment, kMinAlignment) != 0)) {
      return Error(ErrorCode::kInvalidArgument,
                   "a chosen address needs a group, and must be aligned");
    }
    const Result<CallStream> stream = streams_.for_allocation(options.stream);
    if (!stream) return stream.error();
    if (options.stream.is_bare()) {
      slot_of_bare(options.stream.native())
          .store(stream->timeline->slot(), std::memory_order_relaxed);
    }
    Request request =
        make_request(bytes, options, *stream, streams_.wants_finished_memory(options));

    Shard& shard = shard_for(request);
    Result<Address> address =
        shard.with([&](Books& books) { return allocate_in_lane(books, request); });
    if (address && *address == 0) {
      address = obtain({bytes, request.alignment, request.shareable},
                       {.may_block = request.may_block, .retries = options.retry_on_failure},
                       [&](Engine& engine) {
                         Outcome outcome = engine.place(shard, request);
                         request.defers |= is<Blocked>(outcome);
                         return outcome;
                       });
    }
    if (!address) return address.error();

    void* const block = hand_over(
        *address, bytes, shard.with([](const Books& books) { return books.is_past_its_share(); }));
    if (request.timeline != request.user) {
      ScopeExit undo([&] { (void)deallocate(block); });
      SNUGFIT_TRY(with_live_block(
          block, [&](Books& books, NodeId id) { books.declare_use(id, {stream->user()}); }));
      undo.dismiss();
    }
    if (options.stream.is_none() && request.timeline != nullptr && !stream->graph) {
      streams_.order_unnamed_allocation();
    }
    return block;
  });
}

Shard& Pool::shard_for(const Request& request) noexcept {
  const Timeline* stream = request.is_for_graph() ? request.user->origin().get() : request.timeline;
  const bool is_plain = !request.is_announced() && request.group == Group{} && !request.shareable;
  return is_plain && stream != nullptr ? shards_.home_of(stream->slot()) : shards_.first();
}

/// What takes no more than the shard's lock. Gives 0 if the request needs the engine.
Result<Address> Pool::allocate_in_lane(Books& books, const Request& request) const {
  const Result<ArenaId> arena = books.arena_for(request);
  if (!arena) return arena.error();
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

Result<Address> Pool::obtain(const Need& need, Urgency urgency,
                             const std::function<Outcome(Engine&)>& attempt) {
  urgency.bytes = need.bytes;
  const std::size_t page = need.is_plain ? 0 : geometry_.page_bytes;
  if (round_up(need.bytes, std::max(page, kMinAlignment)) <=
      reach_on(*device_, budget_->ceiling_bytes())) {
    // The memory under a block may exceed it by a page, or in a region by its alignment.
    urgency.bytes_from_others = need.bytes + (page != 0 ? page : need.alignment);
  } else {
    urgency.retries = false;
  }
  const auto under_the_lock = [&]() -> Outcome {
    if (need.bytes > reach_bytes()) return Refused{};
    SNUGFIT_TRY(wait_for_copies());
    return engine_.with([&](Engine& engine) -> Outcome {
      SNUGFIT_TRY(releaser_.start());
      return attempt(engine);
    });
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
  return explain_refusal(need, urgency, std::get<Refused>(outcome));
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
    const bool fences_all = !freed->is_in_a_lane ||
                            (freed->size > geometry_.largest_small_block() && fences_large_frees());
    // A fence that cannot be recorded now is recorded when it is first asked about.
    for (const PendingWork& work : *waits) {
      const Timeline& timeline = *work.timeline;
      if (timeline.is_bare() || (fences_all && !timeline.is_whole_device())) {
        (void)work.timeline->fence(work.stamp);
      }
    }
    escalation_.note_free();
    if (freed->sets_off_the_alarm && !lost_to_fork_ && !is_copying_) {
      // The block is free either way, and the next free tries again.
      (void)catching([&] {
        return engine_.with([](Engine& engine) { return engine.repayment().answer_alarm(); });
      });
    }
    return {};
  });
}

Status Pool::record_use(void* pointer, const StreamRef& stream) noexcept {
  if (pointer == nullptr) return {};
  return catching([&]() -> Status {
    SNUGFIT_TRY(usable());
    const Result<PendingWork> use = streams_.declared_use(stream);
    if (!use) return use.error();
    return with_live_block(pointer, [&](Books& books, NodeId id) {
      if (use->timeline) books.declare_use(id, *use);
    });
  });
}

}  // namespace snugfit::detail
