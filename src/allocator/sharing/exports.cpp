#include "allocator/sharing/exports.hpp"

#include "allocator/put_off_free.hpp"
#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

Error freed_before_error(const void* pointer) {
  return Error(ErrorCode::kDoubleFree, "the block at " + format_address(pointer) +
                                           " has been freed, though another process still has it");
}

}  // namespace

Error exported_block_is_asleep() {
  return Error(ErrorCode::kFailedPrecondition, "the block's group is asleep; wake it first");
}

Exports::Blocks::iterator Exports::find(Allocator& allocator, void* pointer) {
  const auto ticket = tickets_.find({&allocator, to_address(pointer)});
  return ticket != tickets_.end() ? blocks_.find(ticket->second) : blocks_.end();
}

void Exports::erase(Blocks::iterator block) noexcept {
  --block->second.place.first->exported_blocks_;
  tickets_.erase(block->second.place);
  blocks_.erase(block);
}

Result<Exports::Ticket> Exports::add(const std::shared_ptr<Allocator>& allocator,
                                     const BlockInfo& block) {
  const std::lock_guard lock(mutex_);
  if (const auto known = find(*allocator, block.address); known != blocks_.end()) {
    if (known->second.is_freed) return freed_before_error(block.address);
    known->second.bytes = block.requested_bytes;
    return known->first;
  }
  const Place place(allocator.get(), to_address(block.address));
  const Ticket ticket = ++last_ticket_;
  Blocks added{{ticket, {place, block.requested_bytes, block.group, allocator}}};
  tickets_.emplace(place, ticket);
  blocks_.merge(added);
  ++allocator->exported_blocks_;
  return ticket;
}

void Exports::forget(Allocator& allocator) noexcept {
  const std::lock_guard lock(mutex_);
  while (allocator.has_exports())
    erase(blocks_.find(tickets_.lower_bound({&allocator, 0})->second));
}

Result<Exports::Held> Exports::hold(Ticket ticket, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto gone = [] {
    return Error(ErrorCode::kNotFound,
                 "the block has been freed or has shrunk since it was exported; its process must "
                 "keep it until it has been imported");
  };
  const auto found = blocks_.find(ticket);
  if (found == blocks_.end() || found->second.is_freed || bytes > found->second.bytes)
    return gone();
  Block& block = found->second;
  if (barred_groups_.contains(block.group)) return exported_block_is_asleep();
  if (block.holds == 0) block.owner_while_held = block.owner.lock();
  if (!block.owner_while_held) return gone();
  ++block.holds;
  return Held{block.place.second, block.owner_while_held->device()};
}

std::shared_ptr<Allocator> Exports::release(Ticket ticket) noexcept {
  std::unique_lock lock(mutex_);
  const auto found = blocks_.find(ticket);
  Block& block = found->second;
  if (--block.holds > 0) return nullptr;
  std::shared_ptr<Allocator> owner = std::move(block.owner_while_held);
  if (!block.is_freed) return owner;
  void* const pointer = to_pointer(block.place.second);
  erase(found);
  lock.unlock();
  const PutOffFree second(PutOffFree::Half::kMade);
  (void)owner->deallocate(pointer);  // Nobody is left to tell, and a guard prints its own findings.
  return owner;
}

template <typename Change>
Status Exports::end_export_by(Blocks::iterator block, Lock& lock, Change change) {
  Allocator& allocator = *block->second.place.first;
  auto ticket = tickets_.extract(block->second.place);
  auto entry = blocks_.extract(block);
  --allocator.exported_blocks_;
  lock.unlock();
  Status changed = change();
  if (changed) return changed;
  lock.lock();
  if (tickets_.insert(std::move(ticket)).inserted) {
    blocks_.insert(std::move(entry));
    ++allocator.exported_blocks_;
  }
  lock.unlock();
  return changed;
}

Status Exports::deallocate(Allocator& allocator, void* pointer, const StreamRef& stream) {
  const auto free_now = [&] { return allocator.do_deallocate(pointer, stream); };
  Lock lock(mutex_);
  const auto found = find(allocator, pointer);
  if (found == blocks_.end()) {
    lock.unlock();
    return free_now();
  }
  Block& block = found->second;
  if (block.is_freed) return freed_before_error(pointer);
  // In a forked child the holds are the parent's, and nobody would end them.
  if (block.holds == 0 || block.generation != fork_generation())
    return end_export_by(found, lock, free_now);
  ++block.holds;  // Until its stream has been declared, which may be gone by the real free.
  block.is_freed = true;
  lock.unlock();
  Status declared = [&] {
    const PutOffFree first(PutOffFree::Half::kAsked);
    return allocator.record_use(pointer, stream);
  }();
  lock.lock();
  block.is_freed = declared.ok();
  lock.unlock();
  (void)release(found->first);
  return declared;
}

Status Exports::resize(Allocator& allocator, void* pointer, std::size_t bytes,
                       const ResizeOptions& options) {
  const auto resize_now = [&] { return allocator.do_resize(pointer, bytes, options); };
  Lock lock(mutex_);
  if (const auto found = find(allocator, pointer); found != blocks_.end()) {
    const Block& block = found->second;
    if (block.is_freed) return freed_before_error(pointer);
    if (bytes < block.bytes && block.holds == 0) return end_export_by(found, lock, resize_now);
    if (bytes < block.bytes) {
      return Error(ErrorCode::kFailedPrecondition,
                   "the block cannot shrink while another process has it imported");
    }
  }
  lock.unlock();
  return resize_now();
}

Subscription Exports::bar_imports(Group group) {
  if (group == Group{}) return {};  // It is none, and the pool says so.
  std::function<void()> unbar([this, group] {
    const std::lock_guard lock(mutex_);
    barred_groups_.erase(barred_groups_.find(group));
  });
  const std::lock_guard lock(mutex_);
  barred_groups_.insert(group);
  return Subscription(std::move(unbar));
}

Status Exports::allow_sleep(Group group) {
  const std::lock_guard lock(mutex_);
  for (const auto& [ticket, block] : blocks_) {
    if (block.group != group || block.holds == 0) continue;
    return Error(ErrorCode::kFailedPrecondition,
                 "the group cannot sleep while another process has one of its blocks imported");
  }
  return {};
}

std::size_t Exports::bytes_kept_for_importers(const Budget& budget) {
  std::size_t bytes = 0;
  const std::lock_guard lock(mutex_);
  for (const auto& [ticket, block] : blocks_) {
    if (block.is_freed && block.owner_while_held->budget().get() == &budget) bytes += block.bytes;
  }
  return bytes;
}

}  // namespace snugfit::detail
