// A guarded block's back zone moves with its end.
#include "allocator/guard/guard.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {

Status Guard::do_resize(void* pointer, std::size_t bytes, const ResizeOptions& options) noexcept {
  const ScopeExit afterwards([&] {
    escalation_.note_free();
    announce();
  });
  return catching([&]() -> Status {
    Lock lock(mutex_);
    Result<Entry> found = find_for_use(pointer, lock);
    if (!found) return found.error();
    SNUGFIT_TRY(check_resize((*found)->info, bytes));
    if (forked()) return forked_error(*device_);
    if ((*found)->is_shrinking) return changed_meanwhile_error(pointer);
    Block before = **found;
    const std::size_t old_bytes = before.info.requested_bytes;
    if (before.guarded) {
      const Result<PendingWork> use = streams_.use_by_resize(before.uses, options.stream);
      if (!use) return use.error();
      BlockLedger::add_use(*found, *use);
      inspector_.inspect(**found, Inspector::kRedZones);
      before = **found;
      if (bytes < old_bytes) {
        // Queued work may rightly write where the back zone is to lie.
        Result<Waits> work = streams_.work_at_free(before.uses, options.stream);
        if (!work) return work.error();
        before.back_zone_after = *std::move(work);
      }
    }

    (*found)->is_shrinking = bytes < old_bytes;
    lock.unlock();
    Status resized = catching([&] { return resize_inner(before, bytes, options); });
    lock.lock();
    found = ledger_.find_live(pointer);
    if (!found || (*found)->info.id != before.info.id ||
        (*found)->info.requested_bytes != old_bytes) {
      return changed_meanwhile_error(pointer);
    }
    const Entry block = *found;
    if (bytes < old_bytes) block->is_shrinking = false;
    if (!resized || bytes == old_bytes) return resized;

    ledger_.resize(block, bytes, before.base_bytes - old_bytes + bytes);
    if (!block->guarded) return {};
    block->back_zone_after = std::move(before.back_zone_after).value_or(Waits());
    if (bytes > old_bytes) inspector_.poison_growth(*block, old_bytes);
    inspector_.try_arm_back_zone(*block);
    return {};
  });
}

Status Guard::resize_inner(const Block& block, std::size_t bytes, const ResizeOptions& options) {
  const std::size_t old_bytes = block.info.requested_bytes;
  const std::size_t base_bytes = block.base_bytes - old_bytes + bytes;
  ResizeOptions inner = options;
  inner.retry_on_failure = false;
  if (bytes <= old_bytes) {
    const bool is_in_use = block.guarded && block.back_zone_after &&
                           !std::ranges::all_of(*block.back_zone_after, &PendingWork::poll);
    if (is_in_use) {
      for (const PendingWork& use : block.uses) {
        SNUGFIT_TRY(inner_->record_use(block.base, use.timeline->ref()));
      }
    } else if (block.guarded) {
      inner.stream = {};
    }
    return inner_->resize(block.base, base_bytes, inner);
  }

  if (block.guarded) {
    // The guard fills the new bytes at once, the last shrink's among them.
    for (const PendingWork& work : block.back_zone_after.value_or(Waits())) {
      if (work.poll()) continue;
      if (!options.allow_host_wait) {
        return no_room_in_place_error(block.info.address, bytes,
                                      "the guard would have to wait for the work on what it lost");
      }
      SNUGFIT_TRY(work.wait());
    }
    inner.stream = {};
    inner.synchronous = true;
  }
  const Urgency urgency{.bytes = bytes - old_bytes,
                        .may_block = options.allow_host_wait,
                        .retries = options.retry_on_failure,
                        .is_optional = options.optional};
  SNUGFIT_TRY(take(urgency, urgency.bytes, [&]() -> Result<void*> {
    SNUGFIT_TRY(inner_->resize(block.base, base_bytes, inner));
    return block.base;
  }));
  return {};
}

Result<void*> Guard::do_reallocate(void* pointer, std::size_t bytes,
                                   std::size_t alignment) noexcept {
  return catching([&]() -> Result<void*> {
    Lock lock(mutex_);
    const Result<Entry> block = ledger_.find_live(pointer);
    const bool is_inners = block && !(*block)->guarded && (*block)->base == pointer;
    if (!is_inners) {
      lock.unlock();
      return reallocate_from_ledger(pointer, bytes, alignment);
    }
    // Only the inner allocator knows its streams. It may hand the old address out again at once.
    const std::uint32_t tag = (*block)->info.tag.id();
    const std::size_t old_bytes = (*block)->info.requested_bytes;
    ledger_.tags().hold(tag);
    const ScopeExit release([&] { ledger_.tags().release(tag); });
    BlockLedger::Removed removed = ledger_.remove(*block);
    lock.unlock();
    Result<void*> moved = inner_->reallocate(pointer, bytes, alignment);
    const Result<BlockInfo> now = inner_->block_info(moved ? *moved : pointer);
    lock.lock();
    if (now) removed.move_to(*now);
    ledger_.restore(std::move(removed));
    if (moved && (*moved != pointer || bytes > old_bytes)) ledger_.note_size(bytes);
    return moved;
  });
}

}  // namespace snugfit::detail
