#include "allocator/pool/engine/engine.hpp"

#include "allocator/pool/engine/placement.hpp"

namespace snugfit::detail {

Engine::Engine(Shards& shards, std::unique_ptr<Memory> memory, const StreamTracker& streams)
    : shards_(shards),
      memory_(std::move(memory)),
      addresses_(memory_->geometry()),
      growth_(shards, *memory_, addresses_),
      reclaimer_(shards, *memory_, addresses_, streams),
      groups_(shards, *memory_, reclaimer_, streams) {}

Engine::~Engine() {
  if (memory_->is_abandoned()) return;
  groups_.end_all_captures();
  const Status listed = catching([&] {
    bool is_complete = true;
    for (const PendingWork& work : groups_.queued_work({}, is_complete)) (void)work.wait();
    return Status();
  });
  if (!listed) (void)memory_->device().synchronize();
}

Status Engine::start(bool preallocate) {
  // Before any group can take them, the plain large blocks get their share of the addresses.
  if (memory_->geometry().is_paged())
    growth_.widen(shards_.first(), {}, memory_->geometry().page_bytes);
  return preallocate ? growth_.preallocate() : Status();
}

/// What was taken for a request that then failed is of more use to the device.
template <typename Attempt>
Outcome Engine::keeping_nothing_on_failure(Attempt attempt) {
  const std::size_t held = memory_->held_bytes();
  Outcome outcome = catching(attempt);
  if (!std::holds_alternative<Served>(outcome) && memory_->held_bytes() > held &&
      reclaimer_.may_give_back()) {
    (void)memory_->release_spares();
  }
  return outcome;
}

Outcome Engine::place(Shard& shard, const Request& request) {
  return keeping_nothing_on_failure([&]() -> Outcome {
    SNUGFIT_TRY(keep_house(shard));
    // Anew for each try: its group may have been released or put to sleep meanwhile.
    const Result<ArenaId> arena =
        shard.with([&](Books& books) { return books.arena_for(request); });
    if (!arena) return arena.error();
    return Placement({shards_, *memory_, growth_, reclaimer_, groups_, survey_}, shard, request,
                     *arena)
        .run();
  });
}

Outcome Engine::wake(Group group) {
  return keeping_nothing_on_failure([&] { return groups_.wake(group); });
}

/// Forgets dead streams and released groups, and meets a limit that was lowered.
Status Engine::keep_house(Shard& shard) {
  if (shard.with([](const Books& books) { return books.has_many_new_lanes(); })) {
    reclaimer_.forget_spent_streams(shard);
  }
  SNUGFIT_TRY(reclaimer_.collect_released(Depth::kBounded));
  const std::size_t used = memory_->budget().used_bytes();
  const std::size_t limit = memory_->budget().limit_bytes();
  if (used > limit) SNUGFIT_TRY(reclaimer_.give_back(used - limit));
  return {};
}

}  // namespace snugfit::detail
