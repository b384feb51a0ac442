#include "allocator/pool/engine/engine.hpp"

namespace snugfit::detail {

Engine::Engine(Shards& shards, std::unique_ptr<Memory> memory, const StreamTracker& streams)
    : shards_(shards),
      memory_(std::move(memory)),
      addresses_(memory_->geometry()),
      growth_(shards, *memory_, addresses_),
      reclaimer_(shards, *memory_, addresses_, streams),
      stitcher_(shards, *memory_, addresses_, reclaimer_),
      groups_(shards, *memory_, reclaimer_, streams),
      repayment_(shards, *memory_, reclaimer_) {}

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

/// Forgets dead streams and released groups, rewinds, and meets a limit that was lowered.
Status Engine::keep_house(Shard& shard) {
  if (shard.with([](const Books& books) { return books.has_many_new_lanes(); })) {
    reclaimer_.poll_everything(&Timeline::poll_in_passing);
    shard.change([](Books& books) { books.remove_spent_lanes(); });
  }
  if (shard.with([](const Books& books) { return books.is_due_to_rewind(); })) {
    for (const ArenaKind kind : {ArenaKind::kSmall, ArenaKind::kLarge}) {
      poll_arena(shard, {.kind = kind}, nullptr, Depth::kWhole);
    }
    shard.change([](Books& books) { books.rewind(); });
  }
  SNUGFIT_TRY(reclaimer_.collect_released(Depth::kBounded));
  const std::size_t used = memory_->budget().used_bytes();
  const std::size_t limit = memory_->budget().limit_bytes();
  if (used > limit) SNUGFIT_TRY(reclaimer_.give_back(used - limit, Depth::kBounded));
  return {};
}

}  // namespace snugfit::detail
