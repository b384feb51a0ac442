#include "allocator/pool/growth.hpp"

#include <algorithm>

#include "allocator/pool/backing.hpp"
#include "allocator/pool/claim.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kFirstRegionBytes = 2 * kMiB;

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

Status preallocate(PoolState& pool) {
  Arena& arena = *pool.main.plain.large;
  std::size_t bytes = reach_on(pool.supply.device(),
                               std::min(pool.supply.budget().available_bytes(), kMaxRequestBytes));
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
