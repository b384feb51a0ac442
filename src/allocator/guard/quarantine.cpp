#include "allocator/guard/quarantine.hpp"

#include "core/fork.hpp"
#include "core/status.hpp"
#include "snugfit/detail/block_is_gone.hpp"

namespace snugfit::detail {

Status Quarantine::admit(Entry block, const StreamRef& stream) {
  Result<Waits> waits = streams_.work_at_free(block->uses, stream);
  if (!waits) return waits.error();
  SNUGFIT_TRY(poison_in_stream_order(block, stream, *waits));
  ledger_.mark_freed(block, *std::move(waits));
  if (ledger_.try_settle(block)) inspector_.poison_freed(*block);
  return {};
}

/// If the freeing stream is busy and the block's only one, the fill goes right behind its work.
/// A later fill would wipe out a write that the stream makes after the free.
Status Quarantine::poison_in_stream_order(Entry block, const StreamRef& stream, Waits& waits) {
  const Device& device = *inner_.device();
  if (stream.is_none() || !device.info().has_copies) return {};
  const Result<std::shared_ptr<Timeline>> own = streams_.timeline_of(stream);
  if (!own) return own.error();
  for (const PendingWork& work : waits) {
    if (work.poll() == (work.timeline == *own)) return {};
  }
  // Undeclared readers may still be at work on other streams.
  Timeline& timeline = **own;
  if (timeline.is_whole_device()) return {};
  if (&timeline.device() != &device || timeline.is_retired()) return {};
  SNUGFIT_TRY(inspector_.queue_poison(*block, stream.native()));
  const Result<PendingWork> filled = streams_.work_on(stream);
  if (!filled) return filled.error();
  add_wait(waits, timeline, filled->stamp);
  block->filled_at_free_in = fork_generation();
  return {};
}

Status Quarantine::give_back(Entry block, const StreamRef& stream, Lock& lock) noexcept {
  // Out of the books first: the inner allocator may hand the address out again at once.
  const std::uint32_t tag = block->info.state == BlockState::kLive ? block->info.tag.id() : 0;
  if (tag != 0) ledger_.tags().hold(tag);
  const ScopeExit release([&] { ledger_.tags().release(tag); });
  BlockLedger::Removed removed = ledger_.remove(block);
  lock.unlock();
  Status freed = inner_.deallocate(block->base, stream);
  lock.lock();
  if (block_is_gone(freed)) {
    evictions_ += block->info.state == BlockState::kFree ? 1 : 0;
  } else {
    ledger_.restore(std::move(removed));
  }
  return freed;
}

void Quarantine::settle(BlockLedger::Sweep sweep) noexcept {
  if (!may_touch_device_()) return;
  ledger_.settle(sweep, [&](Entry block) { inspector_.poison_freed(*block); });
}

Status Quarantine::settle_by_waiting(Lock& lock) noexcept {
  const std::uint64_t newest = ledger_.stats().allocation_count;
  while (may_touch_device_() && ledger_.can_wait(newest)) {
    SNUGFIT_TRY(ledger_.wait_for_oldest(lock));
    settle(BlockLedger::Sweep::kFew);
  }
  return {};
}

Status Quarantine::shrink(std::size_t keep_bytes, Lock& lock) noexcept {
  for (std::size_t left = ledger_.idle().size(); left > 0 && !ledger_.idle().empty(); --left) {
    const Entry oldest = ledger_.idle().begin();
    if (!may_touch_device_() || ledger_.idle_bytes() - oldest->base_bytes < keep_bytes) break;
    inspector_.inspect(*oldest, Inspector::kRedZonesAndPoison);
    SNUGFIT_TRY(give_back(oldest, {}, lock));
  }
  return {};
}

}  // namespace snugfit::detail
