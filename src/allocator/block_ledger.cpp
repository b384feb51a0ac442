#include "allocator/block_ledger.hpp"

#include <algorithm>

#include "allocator/request.hpp"
#include "allocator/tenants.hpp"
#include "core/current_tag.hpp"
#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

bool can_be_waited_for(const BlockLedger::Block& block) {
  return std::all_of(block.uses.begin(), block.uses.end(), [](const PendingWork& work) {
    return work.finished() || work.timeline->can_be_waited_for(work.stamp);
  });
}

}  // namespace

BlockLedger::Blocks& BlockLedger::list_for(BlockState state) noexcept {
  if (state == BlockState::kLive) return live_;
  return state == BlockState::kPending ? pending_ : idle_;
}

void BlockLedger::count_in(const Block& block) noexcept {
  stats_.held_bytes += block.base_bytes;
  stats_.peak_held_bytes = std::max(stats_.peak_held_bytes, stats_.held_bytes);
  if (block.info.state == BlockState::kLive) {
    ++stats_.live_blocks;
    tags_.add(block.info.tag.id(), block.info.requested_bytes);
    stats_.live_bytes += block.info.requested_bytes;
    stats_.peak_live_bytes = std::max(stats_.peak_live_bytes, stats_.live_bytes);
  } else {
    (block.info.state == BlockState::kPending ? pending_bytes_ : idle_bytes_) += block.base_bytes;
  }
}

void BlockLedger::count_out(Entry block) noexcept {
  stats_.held_bytes -= block->base_bytes;
  if (block->info.state == BlockState::kLive) {
    --stats_.live_blocks;
    tags_.remove(block->info.tag.id(), block->info.requested_bytes);
    stats_.live_bytes -= block->info.requested_bytes;
  } else if (block->info.state == BlockState::kPending) {
    pending_bytes_ -= block->base_bytes;
    if (turn_ == block) ++turn_;
  } else {
    idle_bytes_ -= block->base_bytes;
  }
}

void BlockLedger::move(Entry block, BlockState state) noexcept {
  count_out(block);
  list_for(state).splice(list_for(state).end(), list_for(block->info.state), block);
  block->info.state = state;
  count_in(*block);
}

void BlockLedger::add(Block block, const AllocationOptions& options) {
  block.info.id = stats_.allocation_count + 1;
  block.info.tag = effective_tag(options.tag);
  block.info.group = options.group;
  block.info.max_bytes = options.max_bytes;
  block.shareable = options.shareable;
  tags_.hold(block.info.tag.id());
  const ScopeExit release([this, tag = block.info.tag.id()] { tags_.release(tag); });
  Blocks added;
  added.push_back(std::move(block));
  const Entry entry = added.begin();
  index_.emplace(to_address(entry->info.address), entry);
  live_.splice(live_.end(), added);
  count_in(*entry);
  ++stats_.allocation_count;
  note_size(entry->info.requested_bytes);
}

Result<BlockLedger::Entry> BlockLedger::find_live(const void* pointer) const {
  if (auto after = index_.upper_bound(to_address(pointer)); after != index_.begin()) {
    const Entry block = (--after)->second;
    if (to_address(pointer) - after->first < std::max<std::size_t>(block->info.granted_bytes, 1)) {
      if (block->info.state != BlockState::kLive) return double_free_error(owner_, pointer);
      if (block->info.address == pointer) return block;
      return interior_pointer_error(owner_, pointer, block->info);
    }
  }
  const bool was_ours = pointer != nullptr &&
                        std::count(recently_removed_.begin(), recently_removed_.end(), pointer) > 0;
  return was_ours ? double_free_error(owner_, pointer) : foreign_pointer_error(owner_, pointer);
}

void BlockLedger::add_use(Entry block, const PendingWork& use) {
  if (!use.timeline) return;
  // A long-lived block would otherwise remember every Stream that it ever met.
  std::erase_if(block->uses, [](const PendingWork& user) {
    return user.timeline->is_retired() && user.timeline->poll(user.timeline->now());
  });
  add_wait(block->uses, *use.timeline, use.stamp);
}

void BlockLedger::resize(Entry block, std::size_t bytes, std::size_t base_bytes) noexcept {
  if (bytes > block->info.requested_bytes) note_size(bytes);
  tags_.hold(block->info.tag.id());
  count_out(block);
  block->info.requested_bytes = block->info.granted_bytes = bytes;
  block->base_bytes = base_bytes;
  count_in(*block);
  tags_.release(block->info.tag.id());
}

void BlockLedger::mark_freed(Entry block, Waits waits) noexcept {
  block->uses = std::move(waits);
  move(block, BlockState::kPending);
}

void BlockLedger::mark_abandoned(Entry block, Timeline* also) noexcept {
  Waits waits;
  const Status listed = catching([&] {
    for (const PendingWork& user : block->uses) StreamTracker::add_work_so_far(waits, user);
    if (also != nullptr) add_wait(waits, *also, also->now());
    return Status();
  });
  if (!listed) {
    waits = std::move(block->uses);
    for (PendingWork& work : waits) work.stamp = work.timeline->now();
  }
  mark_freed(block, std::move(waits));
}

bool BlockLedger::try_settle(Entry block) noexcept {
  // Every stream is asked, because asking also fences it before more work is queued.
  std::erase_if(block->uses, [](const PendingWork& work) { return work.poll(); });
  if (!block->uses.empty()) return false;
  move(block, BlockState::kFree);
  return true;
}

PendingWork BlockLedger::next_wait() noexcept {
  turn_ = std::find_if(pending_.begin(), pending_.end(), can_be_waited_for);
  return turn_ != pending_.end() && !turn_->uses.empty() ? turn_->uses.front() : PendingWork{};
}

Status BlockLedger::wait_for_oldest(std::unique_lock<std::mutex>& lock) noexcept {
  const PendingWork work = next_wait();
  lock.unlock();
  Status waited = work.wait();
  lock.lock();
  next_wait();  // Other threads' sweeps have moved on meanwhile.
  return waited;
}

bool BlockLedger::can_wait(std::uint64_t up_to_id) const noexcept {
  return std::any_of(pending_.begin(), pending_.end(), [&](const Block& block) {
    return block.info.id <= up_to_id && can_be_waited_for(block);
  });
}

std::size_t BlockLedger::graph_bytes() const noexcept {
  const auto is_graph = [](const PendingWork& work) {
    return work.timeline->is_graph() && !work.poll();
  };
  std::size_t bytes = 0;
  for (const Block& block : pending_) {
    if (std::any_of(block.uses.begin(), block.uses.end(), is_graph)) bytes += block.base_bytes;
  }
  return bytes;
}

void BlockLedger::Removed::move_to(const BlockInfo& now) noexcept {
  Block& moved = block.front();
  moved.base = moved.info.address = now.address;
  moved.base_bytes = moved.info.requested_bytes = moved.info.granted_bytes = now.requested_bytes;
  moved.info.max_bytes = now.max_bytes;
  index.key() = to_address(now.address);
}

BlockLedger::Removed BlockLedger::remove(Entry block) noexcept {
  count_out(block);
  recently_removed_[removals_++ % recently_removed_.size()] = block->info.address;
  Removed removed{{}, index_.extract(to_address(block->info.address))};
  removed.block.splice(removed.block.end(), list_for(block->info.state), block);
  return removed;
}

void BlockLedger::restore(Removed removed) noexcept {
  count_in(removed.block.front());
  Blocks& list = list_for(removed.block.front().info.state);
  list.splice(list.end(), removed.block);
  index_.insert(std::move(removed.index));
}

void BlockLedger::abandon() noexcept {
  struct Kept {
    Blocks blocks;
    Kept* next = nullptr;
  };
  static std::atomic<Kept*> newest{nullptr};  // Reachable, or leak checkers would complain.
  auto* const kept = new (std::nothrow) Kept;
  if (kept == nullptr) return;
  for (Blocks* list : {&live_, &pending_, &idle_}) kept->blocks.splice(kept->blocks.end(), *list);
  kept->next = newest.exchange(kept);
}

void BlockLedger::reset_peaks() noexcept {
  stats_.peak_live_bytes = stats_.live_bytes;
  stats_.peak_held_bytes = stats_.held_bytes;
  stats_.largest_allocation = 0;
}

std::vector<Holder> BlockLedger::holders() const {
  std::vector<Holder> holders;
  tags_.list(stats_.live_bytes, stats_.live_blocks, holders);
  return largest_first(holders);
}

Snapshot BlockLedger::snapshot() const {
  Snapshot snapshot;
  for (const auto& indexed : index_) {
    const Block& block = *indexed.second;
    const BlockInfo& info = block.info;
    snapshot.blocks.push_back(
        info.state == BlockState::kLive
            ? info
            : BlockInfo{info.address, info.granted_bytes, BlockState::kPending, info.group});
    snapshot.regions.push_back({block.base, block.base_bytes, info.group});
  }
  snapshot.holders = holders();
  return snapshot;
}

Status BlockLedger::check_invariants() const {
  const auto broken = [&](const std::string& what) {
    return Error(ErrorCode::kCorruption, "in '" + printable(owner_.name()) + "', " + what);
  };
  std::size_t live_bytes = 0;
  std::size_t held_bytes = 0;
  std::size_t freed = 0;
  Address previous_end = 0;
  for (const auto& indexed : index_) {
    const Block& block = *indexed.second;
    const Address base = to_address(block.base);
    if (base < previous_end) return broken(format_address(block.base) + " overlaps another block");
    previous_end = base + block.base_bytes;
    if (indexed.first < base || indexed.first + block.info.granted_bytes > previous_end) {
      return broken(format_address(block.info.address) + " lies outside its memory");
    }
    held_bytes += block.base_bytes;
    if (block.info.state == BlockState::kLive) {
      live_bytes += block.info.requested_bytes;
    } else {
      freed += block.base_bytes;
    }
  }
  if (index_.size() != live_.size() + pending_.size() + idle_.size() ||
      live_.size() != stats_.live_blocks || live_bytes != stats_.live_bytes ||
      held_bytes != stats_.held_bytes || freed != freed_bytes()) {
    return broken("the counts differ from the blocks");
  }
  return {};
}

}  // namespace snugfit::detail
