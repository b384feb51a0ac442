#include "allocator/pool/sleep.hpp"

#include <cstring>

#include "allocator/pool/backing.hpp"
#include "allocator/pool/claim.hpp"
#include "allocator/pool/groups.hpp"
#include "allocator/pool/queued_work.hpp"
#include "allocator/pool/runs.hpp"
#include "core/status.hpp"
#include "device/side_transfers.hpp"

namespace snugfit::detail {
namespace {

std::array<Arena*, 2> paged_arenas(const GroupState& group) {
  return {group.arenas.small, group.arenas.large};
}

void set_asleep(const GroupState& group, bool asleep) noexcept {
  const std::lock_guard lock(group.arenas.large->shard->lock);
  group.arenas.for_each([&](Arena& arena) { arena.asleep = asleep; });
}

Result<GroupState*> find_sleeper(PoolState& pool, Group id) {
  Result<GroupState*> group = find_group(pool, id);
  if (!group) return group;
  if (!pool.is_paged()) {
    return Error(ErrorCode::kUnsupported, "sleep needs a pool that maps pages, not regions");
  }
  if (!pool.may_give_back()) {
    return Error(ErrorCode::kCapturing, "a group cannot sleep or wake during a graph capture");
  }
  return group;
}

Status drop_idle_units(PoolState& pool, Arena& arena) {
  if (arena.pinned) return {};
  poll_streams(arena);
  std::vector<IdleUnit> idle;
  find_idle(pool, arena, idle);
  return evict_all_finished(pool, idle);
}

bool has_contents(const PoolState& pool) {
  return pool.supply.device().info().backend != "simulated";
}

Status copy_unit(PoolState& pool, SideTransfers& transfers, Address address, const Unit& unit,
                 CopyKind kind) {
  Device& device = pool.supply.device();
  const bool saving = kind == CopyKind::kDeviceToHost;
  void* to = saving ? unit.saved.get() : to_pointer(address);
  const void* from = saving ? to_pointer(address) : unit.saved.get();
  pool.supply.poisoner().allow(address, unit.handle.bytes);
  if (device.info().has_copies || !device.info().host_accessible) {
    return transfers.copy(to, from, unit.handle.bytes, kind);
  }
  std::memcpy(to, from, unit.handle.bytes);
  return {};
}

Status save_contents(PoolState& pool, const GroupState& group) {
  SideTransfers transfers(pool.supply.device());
  for (Arena* arena : paged_arenas(group)) {
    for (auto& [address, unit] : arena->units) {
      unit.saved.reset(new std::byte[unit.handle.bytes]);
      SNUGFIT_TRY(copy_unit(pool, transfers, address, unit, CopyKind::kDeviceToHost));
    }
  }
  return {};
}

Status unmap_all(PoolState& pool, const GroupState& group) {
  for (Arena* arena : paged_arenas(group)) {
    for (auto& [address, unit] : arena->units) {
      if (unit.asleep) continue;
      SNUGFIT_TRY(pool.supply.unmap_to_spare(address, unit.handle));
      const std::lock_guard lock(arena->shard->lock);
      unit.asleep = true;
    }
  }
  return {};
}

std::vector<Range> sleeping_ranges(const Arena& arena) {
  std::vector<Range> ranges;
  for (const auto& [address, unit] : arena.units) {
    if (!unit.asleep) continue;
    if (ranges.empty() || ranges.back().end != address || arena.spans.contains(address)) {
      ranges.push_back({address, address});
    }
    ranges.back().end += unit.handle.bytes;
  }
  return ranges;
}

/// Handles end where they did before, or a small block would come to pin its neighbours' memory.
Attempt back_sleeping_units(const Arena& arena, Backing& backing) {
  for (const auto& [address, unit] : arena.units) {
    if (!unit.asleep) continue;
    const Range range{address, address + unit.handle.bytes};
    Attempt added = backing.add_handles(arena, range, range);
    if (!added || *added) return added;
  }
  return backing.map(sleeping_ranges(arena));
}

/// Maps and refills the sleeping units of both arenas, all or none.
Attempt restore(PoolState& pool, const GroupState& group) {
  Backing backings[2] = {Backing(pool), Backing(pool)};
  const std::array<Arena*, 2> arenas = paged_arenas(group);
  for (std::size_t index = 0; index < arenas.size(); ++index) {
    Attempt attempt = back_sleeping_units(*arenas[index], backings[index]);
    if (!attempt || *attempt) return attempt;
  }
  SideTransfers transfers(pool.supply.device());
  for (const Arena* arena : arenas) {
    for (const auto& [address, unit] : arena->units) {
      if (!unit.asleep) continue;
      pool.supply.poisoner().allow(address, unit.handle.bytes);
      if (unit.saved)
        SNUGFIT_TRY(copy_unit(pool, transfers, address, unit, CopyKind::kHostToDevice));
    }
  }
  for (std::size_t index = 0; index < arenas.size(); ++index) {
    Units old;  // Outlives the lock: it holds the saved contents.
    const std::lock_guard lock(pool.main.lock);
    old.swap(arenas[index]->units);
    arenas[index]->units.merge(backings[index].mapped());
    for (auto unit = old.begin(); unit != old.end();) {
      const auto current = unit++;
      if (current->second.asleep) continue;
      current->second.saved.reset();
      arenas[index]->units.insert(old.extract(current));
    }
  }
  set_asleep(group, false);
  return std::nullopt;
}

}  // namespace

Result<Waits> work_before_sleep(PoolState& pool, Group id) {
  const Result<GroupState*> group = find_sleeper(pool, id);
  if (!group) return group.error();
  if ((*group)->arenas.large->asleep) return Waits();
  QueuedWork queued = work_in(pool, [&](const Arena& arena) { return arena.group == id; });
  if (queued.is_complete) return std::move(queued.waits);
  return Error(ErrorCode::kFailedPrecondition,
               "the group has a block that was allocated on a bare handle, which device " +
                   pool.supply.device().info().name +
                   " can wait for only after record_use has named it");
}

Status put_to_sleep(PoolState& pool, Group id, SleepMode mode) {
  const Result<GroupState*> found = find_sleeper(pool, id);
  if (!found) return found.error();
  const GroupState& group = **found;
  const bool was_asleep = group.arenas.large->asleep;
  set_asleep(group, true);
  const Status status = catching([&]() -> Status {
    if (was_asleep) return unmap_all(pool, group);
    for (Arena* arena : {group.arenas.small, group.arenas.large, group.arenas.shareable}) {
      SNUGFIT_TRY(drop_idle_units(pool, *arena));
    }
    if (!group.arenas.shareable->units.empty()) {
      return Error(ErrorCode::kFailedPrecondition,
                   "the group has shareable blocks, which can never be remapped");
    }
    if (mode == SleepMode::kKeepContents && has_contents(pool)) {
      SNUGFIT_TRY(save_contents(pool, group));
    }
    return unmap_all(pool, group);
  });
  // The handles that were unmapped are still at hand. If even this fails, the group stays asleep.
  if (!status && !was_asleep) (void)catching([&] { return restore(pool, group); });
  // A handle that the driver will not release stays a spare, for the next trim.
  (void)pool.supply.release_spares(Shard::kNever);
  return status;
}

Result<std::size_t> bytes_to_wake(PoolState& pool, Group id) {
  const Result<GroupState*> group = find_sleeper(pool, id);
  if (!group) return group.error();
  std::size_t bytes = 0;
  for (Arena* arena : paged_arenas(**group)) {
    if (!arena->asleep) continue;
    SNUGFIT_TRY(drop_idle_units(pool, *arena));
    for (const Range& range : sleeping_ranges(*arena)) bytes += range.size();
  }
  return bytes;
}

Attempt wake(PoolState& pool, Group id) {
  const Result<std::size_t> bytes = bytes_to_wake(pool, id);
  if (!bytes) return bytes.error();
  for (bool refused = false;; refused = true) {
    if (const std::size_t room = room_for_pages(pool, refused); *bytes > room) {
      Attempt attempt = make_room(pool, *bytes - room);
      if (attempt && *attempt) (*attempt)->driver_refused = refused;
      if (!attempt || *attempt) return attempt;
    }
    Attempt attempt = restore(pool, pool.groups.at(id));
    if (!attempt || !*attempt || refused || !(*attempt)->driver_refused) return attempt;
  }
}

}  // namespace snugfit::detail
