#include "allocator/pool/engine/growth.hpp"

#include "allocator/automatic_limit.hpp"
#include "allocator/pool/policy/sizes.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

SpanWish::Purpose purpose_of(ArenaId arena, unsigned shard) {
  using enum SpanWish::Purpose;
  if (arena.kind == ArenaKind::kSmall) return kSmallBlocks;
  if (arena.group != Group{}) return kGroup;
  return shard == 0 ? kFirstShard : kOtherShard;
}

}  // namespace

bool Growth::widen(Shard& shard, ArenaId id, std::size_t bytes) {
  const auto wish = shard.with([&](Books& books) -> std::optional<SpanWish> {
    const Arena& arena = books.arena(id);
    if (arena.largest_gap() >= bytes) return std::nullopt;
    return SpanWish{purpose_of(id, books.index()), bytes, arena.span_bytes()};
  });
  if (!wish) return false;
  const std::size_t reserved = memory_.geometry().reserved.size();
  const auto lend = [&] {
    return addresses_.lend(bytes, span_bytes(*wish, reserved, addresses_.unlent_bytes()));
  };
  std::optional<Range> span = lend();
  if (!span && bytes < reserved / 2) {
    shards_.change_each([&](Books& books) {
      books.change_arenas([&](Arena& arena) {
        if (const std::optional<Range> shortened = arena.shorten()) addresses_.shorten(*shortened);
      });
    });
    span = lend();
  }
  if (!span) return false;
  ScopeExit undo([&] { addresses_.take_back(*span); });
  shard.with([&](Books& books) {
    shards_.assign(*span, books.index());
    books.arena(id).add_span(*span, nullptr);
  });
  undo.dismiss();
  return true;
}

Outcome Growth::add_region(Shard& shard, ArenaId arena, Timeline* stream, std::size_t needed) {
  if (arena.kind == ArenaKind::kShareable) return back_pedal(shard, arena, stream, needed, needed);
  const std::size_t last =
      shard.with([&](Books& books) { return books.arena(arena).last_span_bytes(); });
  return back_pedal(shard, arena, stream, region_bytes({needed, last, supply_bytes(needed)}),
                    needed);
}

/// The least of the limit, the device's free memory and the quota of addresses.
std::size_t Growth::supply_bytes(std::size_t needed) {
  const Result<std::size_t> free = memory_.device().free_bytes();
  // With no bound in sight, the pool grows by a share of itself.
  const bool is_unbounded = !free && memory_.reach_bytes() >= kMaxRequestBytes;
  return std::min(
      {is_unbounded ? memory_.held_bytes() + needed : memory_.budget().available_bytes(),
       free ? *free : kMaxRequestBytes,
       address_quota_left(memory_.device()).value_or(kMaxRequestBytes)});
}

Outcome Growth::back_pedal(Shard& shard, ArenaId arena, Timeline* stream, std::size_t wanted,
                           std::size_t needed) {
  if (needed <= memory_.budget().available_bytes()) follow_device(memory_.budget());
  std::size_t room = memory_.budget().available_bytes();
  if (is_past_largest_allocation(memory_.device(), room))
    room = memory_.device().info().largest_allocation_bytes;
  if (needed > room) return Refused{};
  for (std::size_t bytes = whole_blocks(std::min(wanted, room), needed);;
       bytes = smaller_region_bytes(needed, bytes)) {
    Range region;
    Outcome grant = memory_.add_region(bytes, arena.group, region);
    if (is<Refused>(grant) && bytes > needed) continue;
    if (!is<Served>(grant)) return grant;
    ScopeExit undo([&] { (void)memory_.remove(region.begin); });
    shard.with([&](Books& books) { books.arena(arena).add_span(region, stream); });
    undo.dismiss();
    return grant;
  }
}

Outcome Growth::extend(Shard& shard, std::size_t bytes, bool may_release) {
  const auto claim = shard.with([&](Books& books) { return books.arena({}).claim_top(bytes); });
  if (!claim) return Refused{.for_addresses = true};
  Outcome grant = catching([&] { return memory_.fill(claim->gaps, Group{}, may_release); });
  shard.with([&](Books& books) {
    is<Served>(grant) ? books.arena({}).end_as_free(*claim) : books.put_back(*claim);
  });
  return grant;
}

Status Growth::preallocate() {
  Shard& shard = shards_.first();
  const Geometry& geometry = memory_.geometry();
  std::size_t bytes =
      std::min({memory_.budget().available_bytes(), memory_.reach_bytes(), kMaxRequestBytes});
  if (!geometry.is_paged()) {
    for (;;) {
      const std::size_t left = minus(bytes, memory_.held_bytes());
      if (left < geometry.block_alignment) return {};
      const Outcome grant = back_pedal(shard, {}, nullptr, left, geometry.block_alignment);
      if (is<Error>(grant)) return std::get<Error>(grant);
      if (!is<Served>(grant) || !is_past_largest_allocation(memory_.device(), left)) return {};
    }
  }
  const Range span = shard.with([](Books& books) { return books.arena({}).spans().front(); });
  for (bytes = round_down(std::min(bytes, span.size()), geometry.page_bytes); bytes > 0;) {
    const Outcome grant = extend(shard, bytes, true);
    if (is<Error>(grant)) return std::get<Error>(grant);
    if (is<Served>(grant)) break;
    // What the driver did give is kept as spares.
    const std::size_t given = memory_.held_bytes();
    bytes = given < bytes ? given : round_down(bytes / 2, geometry.page_bytes);
  }
  return memory_.release_spares();
}

}  // namespace snugfit::detail
