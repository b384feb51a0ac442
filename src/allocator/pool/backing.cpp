#include "allocator/pool/backing.hpp"

#include <algorithm>

#include "allocator/pool/claim.hpp"
#include "allocator/pool/handle_policy.hpp"

#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kFirstRegionBytes = 2 * kMiB;
// Spares that are too large for one request usually fit a later one.
constexpr std::size_t kLargeSparesKept = 8;

/// Starts a chain over `range`, and returns the taken node that covers it. `entry` is the span's
/// record, made beforehand.
NodeId start_chain(Arena& arena, Range range, std::map<Address, Span>& entry) noexcept {
  BlockMap& blocks = arena.shard->blocks;
  auto span = entry.extract(entry.begin());
  span.key() = range.begin;
  span.mapped() = {blocks.append(kNoNode, range.begin, 0), range.size()};
  const NodeId body = blocks.append(span.mapped().wall, range.begin, range.size());
  arena.spans.insert(std::move(span));
  return body;
}

/// Generous while addresses are plentiful, since blocks do not merge across spans.
std::size_t wanted_span_bytes(const PoolState& pool, const Arena& arena, std::size_t needed) {
  const std::size_t reserved = pool.addresses.reserved().size();
  std::size_t owned = 0;
  for (const auto& entry : arena.spans) owned += entry.second.bytes;
  if (&arena == pool.main.plain.large && owned == 0) return reserved / 2;
  std::size_t share = 0;
  if (pool.addresses.unlent_bytes() > reserved / 4) {
    const bool small = arena.kind == ArenaKind::kSmallPages;
    share = reserved / (small ? 2048 : arena.group == Group{} ? 32 : 128);
  }
  return std::max({share, 2 * needed, std::min(owned, reserved / 16)});
}

/// Takes back half of the addresses that each arena has never reached.
void shorten_spans(PoolState& pool) {
  pool.for_each_arena([&](Arena& arena) {
    if (arena.top == kNoNode) return;
    Node& top = arena.shard->blocks[arena.top];
    const Address end = pool.addresses.page_ceiling(top.end() - top.size / 2);
    if (end == top.end()) return;
    pool.addresses.take_back_end(end, top.end());
    std::prev(arena.spans.upper_bound(top.offset))->second.bytes -= top.end() - end;
    top.size = end - top.offset;
  });
}

Attempt adopt_region(PoolState& pool, Arena& arena, Lane& lane, std::size_t bytes) {
  std::map<Address, Span> entry{{0, {}}};
  Result<Supply::UnitNode> unit = pool.supply.allocate_region(bytes);
  if (!unit && unit.error().code() != ErrorCode::kOutOfMemory) return unit.error();
  if (!unit || unit->empty()) return Obstacle{.driver_refused = !unit};
  const Address address = unit->key();
  ScopeExit undo([&] { (void)pool.supply.free_region(address, bytes); });
  if (address % pool.supply.device().info().plain_alignment != 0) {
    return Error(ErrorCode::kDeviceError, "the device returned misaligned memory");
  }
  const std::lock_guard lock(arena.shard->lock);
  arena.shard->reserve_nodes(2);
  undo.dismiss();
  const Range range{align_up(address, kMinAlignment), round_down(address + bytes, kMinAlignment)};
  arena.shard->give(lane, start_chain(arena, range, entry), 0);
  arena.units.insert(std::move(*unit));
  return std::nullopt;
}

/// Asks for a tenth less after each refusal, and for exactly `needed` last.
Attempt back_pedal(PoolState& pool, Arena& arena, Lane& lane, std::size_t wanted,
                   std::size_t needed) {
  const std::size_t room = round_down(pool.supply.budget().available_bytes(), kMinAlignment);
  if (needed > room) return Obstacle{};
  for (std::size_t bytes = std::min(wanted, room);;) {
    Attempt attempt = adopt_region(pool, arena, lane, bytes);
    if (!attempt || !*attempt || bytes == needed) return attempt;
    bytes = std::max(needed, round_down(bytes - bytes / 10, kMinAlignment));
  }
}

}  // namespace

bool add_span(PoolState& pool, Arena& arena, std::size_t needed) {
  Shard& shard = *arena.shard;
  std::map<Address, Span> entry{{0, {}}};
  const auto lend = [&] {
    return pool.addresses.lend(needed, wanted_span_bytes(pool, arena, needed), shard.index);
  };
  std::optional<Range> range = lend();
  if (!range && needed < pool.addresses.reserved().size() / 2) {
    shorten_spans(pool);
    range = lend();
  }
  if (!range) return false;
  ScopeExit undo([&] { pool.addresses.take_back(*range); });
  const std::lock_guard lock(shard.lock);
  shard.reserve_nodes(2);
  undo.dismiss();
  const NodeId old_top = arena.top;
  const NodeId top = start_chain(arena, *range, entry);
  shard.blocks[top].state = kTop;
  shard.set_growing_end(arena, top, arena.mixed);
  if (old_top == kNoNode) return true;
  if (shard.blocks[old_top].size > 0) {
    shard.give(*arena.holes, old_top, 0);
  } else {
    shard.blocks[shard.blocks[old_top].before].after = kNoNode;
    shard.blocks.erase_chain(old_top);
  }
  return true;
}

Attempt add_region(PoolState& pool, Arena& arena, Lane& lane, std::size_t needed) {
  if (arena.kind == ArenaKind::kWholeRegions) return back_pedal(pool, arena, lane, needed, needed);
  const std::size_t next = std::max(arena.next_region_bytes, kFirstRegionBytes);
  std::size_t wanted = next;
  while (wanted < needed) wanted *= 2;
  Attempt attempt =
      back_pedal(pool, arena, lane, std::min(wanted, kMaxRequestBytes + needed / 2), needed);
  if (attempt && !*attempt) {
    arena.next_region_bytes = std::min(wanted == next ? 2 * next : wanted, kMaxRequestBytes);
  }
  return attempt;
}

std::size_t room_for_pages(const PoolState& pool, bool driver_refused) {
  const std::size_t unspent = driver_refused ? 0 : pool.supply.budget().available_bytes();
  return std::min(unspent, kMaxRequestBytes) + pool.supply.spare_bytes();
}

Attempt make_room(PoolState& pool, std::size_t bytes) {
  if (!pool.supply.may_give_back()) return Obstacle{};
  poll_all_streams(pool);
  std::vector<IdleUnit> idle = find_all_idle(pool);
  std::size_t finished = 0;
  std::size_t all = 0;
  for (const IdleUnit& unit : idle) {
    all += unit.range.size();
    if (unit.waits.empty()) finished += unit.range.size();
  }
  if (all < bytes) return Obstacle{};
  if (finished < bytes) return Obstacle{.wait = oldest_wait(idle)};
  pool.has_moved_pages = true;
  SNUGFIT_TRY(evict_finished(pool, idle, bytes));
  return std::nullopt;
}

Backing::~Backing() {
  while (!mapped_.empty()) {
    Supply::UnitNode unit = mapped_.extract(mapped_.begin());
    (void)pool_.supply.unmap(unit.key(), unit.mapped().handle);
    pool_.supply.add_spare(std::move(unit));
  }
  while (!unmapped_.empty()) pool_.supply.add_spare(unmapped_.extract(unmapped_.begin()));
}

Attempt Backing::add_handle(Address address, std::size_t wanted, std::size_t gap_bytes) {
  Supply& supply = pool_.supply;
  const std::size_t page = pool_.page_bytes;
  const bool may_release = supply.may_give_back();

  Supply::UnitNode unit = supply.take_spare(std::min(wanted, largest_handle_));
  if (unit.empty() && !may_release) unit = supply.take_spare(gap_bytes);
  while (unit.empty()) {
    const std::size_t unspent = supply.budget().available_bytes();
    wanted = std::min(wanted, largest_handle_);
    if (may_release && unspent < wanted) SNUGFIT_TRY(supply.release_spares(wanted - unspent));
    if (may_release && supply.spare_bytes() > kLargeSparesKept * pool_.largest_handle_bytes) {
      SNUGFIT_TRY(supply.release_spares(wanted));
    }
    wanted = std::min(wanted, round_down(supply.budget().available_bytes(), page));
    if (wanted == 0) return Obstacle{};
    Result<Supply::UnitNode> created = supply.create_handle(wanted);
    if (created) {
      unit = std::move(*created);
    } else if (created.error().code() != ErrorCode::kOutOfMemory) {
      return created.error();
    } else if (may_release && supply.spare_bytes() > 0) {
      SNUGFIT_TRY(supply.release_spares(wanted));
    } else if (wanted > page) {
      largest_handle_ = round_up(wanted / 2, page);
    } else {
      pool_.refused_at = supply.held_bytes.load();
      return Obstacle{.driver_refused = true};
    }
  }
  unit.key() = address;
  unmapped_.insert(std::move(unit));
  return std::nullopt;
}

Attempt Backing::fill(const Arena& arena, const std::vector<Range>& gaps, Range block) {
  for (Range gap : gaps) {
    while (gap.size() > 0) {
      Attempt added =
          add_handle(gap.begin, next_handle_bytes(pool_, arena, gap, block), gap.size());
      if (!added || *added) return added;
      gap.begin += unmapped_.at(gap.begin).handle.bytes;
    }
  }
  for (const Range& gap : gaps) {
    const auto first = unmapped_.find(gap.begin);
    const auto end = unmapped_.lower_bound(gap.end);
    if (const Status status = pool_.supply.map(first, end); !status) {
      if (status.error().code() != ErrorCode::kOutOfMemory) return status.error();
      return Obstacle{.driver_refused = true};
    }
    for (auto unit = first; unit != end;) mapped_.insert(unmapped_.extract(unit++));
  }
  return std::nullopt;
}

Status subdivide(PoolState& pool, const IdleUnit& unit, std::size_t piece_bytes) {
  Arena& arena = *unit.arena;
  std::optional<Claim> claim;
  claim_unit(unit, claim);
  if (!claim) return {};
  SNUGFIT_TRY(
      pool.supply.unmap_to_spare(unit.range.begin, arena.units.at(unit.range.begin).handle));
  ScopeExit leave_hole([&] { claim->end_as_hole(); });
  SNUGFIT_TRY(pool.supply.release_spares(unit.range.size()));
  Backing backing(pool, piece_bytes);
  const Attempt attempt = backing.fill(arena, {unit.range}, unit.range);
  if (!attempt) return attempt.error();
  if (*attempt) return {};
  leave_hole.dismiss();
  const std::lock_guard lock(arena.shard->lock);
  arena.units.erase(unit.range.begin);
  arena.units.merge(backing.mapped());
  return {};
}

Status preallocate(PoolState& pool) {
  Arena& arena = *pool.main.plain.large;
  std::size_t bytes = std::min(pool.supply.budget().available_bytes(), kMaxRequestBytes);
  if (const std::size_t total = pool.supply.device().info().total_bytes; total != 0) {
    bytes = std::min(bytes, total);
  }
  if (!pool.is_paged()) {
    const Attempt attempt =
        back_pedal(pool, arena, *arena.ready, round_down(bytes, kMinAlignment), 2 * kMinAlignment);
    return attempt ? Status() : attempt.error();
  }
  bytes = round_down(std::min(bytes, pool.main.blocks[arena.top].size), pool.page_bytes);
  while (bytes > 0) {
    const Range range{pool.main.blocks[arena.top].offset,
                      pool.main.blocks[arena.top].offset + bytes};
    Claim claim(arena, arena.top, range);
    Backing backing(pool);
    const Attempt attempt = backing.fill(arena, claim.gaps(), range);
    if (!attempt) return attempt.error();
    if (!*attempt) {
      arena.units.merge(backing.mapped());
      claim.end_in(*arena.ready);
      break;
    }
    const std::size_t granted = pool.supply.held_bytes;
    bytes = granted < bytes ? granted : round_down(bytes / 2, pool.page_bytes);
  }
  return pool.supply.release_spares(Shard::kNever);
}

}  // namespace snugfit::detail
