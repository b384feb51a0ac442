#include <cstring>

#include "allocator/pool/engine/attempt.hpp"
#include "allocator/request.hpp"
#include "core/text.hpp"

namespace snugfit::detail {

/// Finds memory for a request that has no choice of addresses: a block that is brought back to its
/// place, a growable one in its span, or the growth of a live one. It does not block.
class Engine::FixedPlacement : Attempt {
 public:
  FixedPlacement(Engine& engine, Shard& shard, const Request& request, ArenaId arena) noexcept
      : Attempt(engine, shard, request, arena) {}

  Outcome at_its_address() {
    return repeat([this]() -> Rung {
      const auto claimed =
          shard_.change([&](Books& books) { return books.claim_address(arena_, request_); });
      if (!claimed) {
        return Error(ErrorCode::kFailedPrecondition,
                     "the group has no free memory for the block at " +
                         format_address(to_pointer(request_.address)));
      }
      ScopeExit give_up([&] { put_back(*claimed); });
      if (Rung outcome = wait_for(claimed->waits, Refused{})) return outcome;
      give_up.dismiss();
      return finish(*claimed);
    });
  }

  Outcome in_a_span_of_its_own() {
    poll_arena(shard_, arena_, request_.timeline, Depth::kBounded);
    const Address vacancy = shard_.with(
        [&](Books& books) { return books.arena(arena_).find_vacancy(request_, most_bytes()); });
    const auto place = [this](Address start) { return repeat([&] { return place_at(start); }); };
    return vacancy != 0 ? place(vacancy) : in_a_new_span(0, place);
  }

  Outcome after_its_block() {
    const Address end = request_.old.address + request_.old.bytes;
    if (request_.old.size > 0 && !memory_.is_region(request_.old.address))
      bytes_at_hand_ =
          minus(memory_.extent_at(request_.old.address + request_.old.size - 1).end, end);
    return repeat([this] { return extend(); });
  }

  /// Only the pages at the block's two ends are copied, so it keeps its offset in a page. Serves
  /// address 0 if there is no whole handle to move, or no span to be had.
  Outcome with_the_pages_of(Shard& old_shard) {
    const Address old = request_.old.address;
    if (memory_.whole_handles_in({old, old + request_.old.bytes}).size() == 0) return Served{0};
    Outcome outcome = in_a_new_span(old - memory_.geometry().page_floor(old), [&](Address start) {
      return repeat([&] { return move_to(start, old_shard); });
    });
    const auto* const refused = std::get_if<Refused>(&outcome);
    return refused != nullptr && refused->for_addresses ? Served{0} : std::move(outcome);
  }

 private:
  template <typename Step>
  Outcome repeat(Step step) {
    for (int round = 0; round < kMostRounds; ++round) {
      if (Rung outcome = step()) return room_.blame(*std::move(outcome), bytes_at_hand_);
    }
    return room_.blame(Refused{}, bytes_at_hand_);
  }

  /// No block outgrows its device, so it needs no addresses for that.
  std::size_t most_bytes() const noexcept {
    return memory_.geometry().size_of(cap_to_device_size(memory_.device(), request_.max_bytes));
  }

  template <typename Place>
  Outcome in_a_new_span(std::size_t offset, Place place) {
    SNUGFIT_TRY(reclaimer_.drop_empty_spans_in_passing(arena_));
    Range span;
    const std::size_t alignment = request_.old.address != 0 ? 1 : request_.alignment;
    const auto reserve = [&] {
      return memory_.reserve_apart(offset + most_bytes(), alignment, span);
    };
    Outcome outcome = reserve();
    if (is<Refused>(outcome)) {
      // Freed blocks may have the addresses.
      const Result<Waits> waits = reclaimer_.give_back(kMaxRequestBytes, Depth::kWhole);
      if (!waits) return waits.error();
      outcome = reserve();
      if (is<Refused>(outcome) && !waits->empty() && request_.may_block) return Blocked{*waits};
    }
    if (!is<Served>(outcome)) return outcome;
    ScopeExit undo([&] { (void)memory_.unreserve_apart(span); });
    shard_.with([&](Books& books) { books.arena(arena_).add_span(span, request_.timeline); });
    undo.dismiss();
    outcome = catching([&] { return place(std::get<Served>(outcome).address + offset); });
    if (!is<Served>(outcome) && reclaimer_.may_give_back() && memory_.unreserve_apart(span))
      shard_.with([&](Books& books) { books.arena(arena_).remove_empty_span(span); });
    return outcome;
  }

  Claim claim(Address start, std::size_t size) {
    return shard_.change([&](Books& books) {
      Arena& arena = books.arena(arena_);
      arena.lane_for(request_.timeline);
      books.fit_table();
      return arena.claim(arena.node_at(start), {start, start + size});
    });
  }

  Rung place_at(Address start) {
    if (request_.size == 0 && memory_.geometry().page_floor(start) == start) {
      shard_.change([&](Books& books) { books.hand_out_empty(arena_, start, request_); });
      return Served{start};
    }
    const Claim claimed = claim(start, std::max(request_.size, kMinAlignment));
    ScopeExit give_up([&] { put_back(claimed); });
    if (Rung outcome = wait_for(claimed.waits, Refused{})) return outcome;
    Rung outcome = make_room_for(claimed.missing_bytes());
    give_up.dismiss();
    return outcome ? give_up_or_start_afresh(claimed, *outcome) : finish(claimed);
  }

  Rung extend() {
    const Result<std::optional<Claim>> extension =
        shard_.change([&](Books& books) { return books.claim_extension(request_); });
    if (!extension) return extension.error();
    const std::optional<Claim>& claimed = *extension;
    ScopeExit give_up([&] {
      if (claimed) put_back(*claimed);
    });
    Waits waits = claimed ? claimed->waits : Waits();
    waits.insert(waits.end(), request_.on_padding.begin(), request_.on_padding.end());
    if (Rung outcome = wait_for(waits, std::nullopt)) return outcome;
    if (Rung outcome = make_room_for(claimed ? claimed->missing_bytes() : 0)) {
      give_up.dismiss();
      return give_up_or_start_afresh(*claimed, *outcome);
    }
    Rung outcome = prepare(waits, claimed ? claimed->gaps : std::span<const Range>());
    if (!outcome || !is<Served>(*outcome)) return outcome;
    give_up.dismiss();
    SNUGFIT_TRY(shard_.change([&](Books& books) { return books.extend(claimed, request_); }));
    return Served{request_.old.address};
  }

  Rung move_to(Address start, Shard& old_shard) {
    const SeenBlock& old = request_.old;
    SNUGFIT_TRY(old_shard.with([&](Books& books) -> Status {
      const Result<NodeId> id = books.find_again(old);
      if (id) books.begin_move(*id);
      return id ? Status() : id.error();
    }));
    ScopeExit stay([&] { old_shard.with([](Books& books) { books.cancel_move(); }); });
    const Claim claimed = claim(start, request_.size);
    ScopeExit give_up([&] { put_back(claimed); });

    const Range pages = memory_.whole_handles_in({old.address, old.address + old.bytes});
    const auto moved = [&](Address address) { return start + (address - old.address); };
    const Range edges[] = {{claimed.range.begin, moved(pages.begin)},
                           {moved(pages.end), claimed.range.end}};
    if (Rung outcome = make_room_for(edges[0].size() + edges[1].size())) return outcome;
    Rung outcome = prepare({}, edges, [&] { return memory_.remap(pages, moved(pages.begin)); });
    if (!outcome || !is<Served>(*outcome)) return outcome;
    give_up.dismiss();
    stay.dismiss();

    memory_.poisoner().allow(start, request_.bytes);
    for (const Range edge : {Range{old.address, pages.begin}, {pages.end, old.address + old.bytes}})
      std::memcpy(to_pointer(moved(edge.begin)), to_pointer(edge.begin), edge.size());
    LiveBlocks::UserRecord users =
        old_shard.change([&](Books& books) { return books.end_move(pages); });
    shard_.change([&](Books& books) {
      books.hand_out(claimed, request_);
      books.adopt_users(start, std::move(users));
    });
    return Served{start};
  }

  /// Gives nothing if the request's stream can be ordered after all the work without the host.
  Rung wait_for(const Waits& waits, const Rung& if_nobody_can) const {
    Waits for_host;
    for (const PendingWork& work : waits) {
      Timeline& other = *work.timeline;
      if (&other == request_.timeline || other.poll_in_passing(work.stamp)) continue;
      if (may_reuse(request_, Reuse::kBehindDeviceWait, other, work.stamp) || work.poll()) continue;
      if (!other.can_be_waited_for(work.stamp)) {
        return if_nobody_can
                   ? if_nobody_can
                   : no_room_in_place_error(to_pointer(request_.old.address), request_.bytes,
                                            "a graph or a capture keeps the bytes after it");
      }
      for_host.push_back(work);
    }
    return for_host.empty() ? Rung() : Blocked{.work = std::move(for_host), .fits_in_place = true};
  }

  /// Moves idle handles until there is room for `bytes` of new ones, and then gives nothing.
  Rung make_room_for(std::size_t bytes) {
    for (int round = 0; round < kMostRounds; ++round) {
      if (bytes <= room_.bytes()) return {};
      if (finds_the_limit_higher()) continue;
      if (is_hopeless()) break;
      Rung outcome = reclaimer_.make_room(bytes - room_.bytes(), depth_, request_.defers);
      if (!outcome) continue;
      if (is<Error>(*outcome) || (is<Blocked>(*outcome) && request_.may_block)) return outcome;
      if (!look_everywhere()) return outcome;
    }
    return Refused{};
  }

  /// The claim may cover only the edge of an idle handle. New pages throughout waste none.
  Rung give_up_or_start_afresh(const Claim& claim, const Outcome& outcome) {
    put_back(claim);
    const std::size_t pages = round_up(minus(request_.size - request_.old.bytes, bytes_at_hand_),
                                       memory_.geometry().page_bytes);
    if (!is<Refused>(outcome) || pages <= claim.missing_bytes()) return outcome;
    return make_room_for(pages);
  }

  std::size_t bytes_at_hand_ = 0;
};

Outcome Engine::place_at_an_address(Shard& shard, const Request& request, ArenaId arena) {
  FixedPlacement placement(*this, shard, request, arena);
  return request.address != 0 ? placement.at_its_address() : placement.in_a_span_of_its_own();
}

Outcome Engine::grow(Shard& shard, const Request& request) {
  return keeping_nothing_on_failure([&]() -> Outcome {
    SNUGFIT_TRY(keep_house(shard));
    const Result<ArenaId> arena = shard.with([&](const Books& books) -> Result<ArenaId> {
      const Result<NodeId> id = books.find_again(request.old);
      if (!id) return id.error();
      return books.arena_of(*id).id();
    });
    if (!arena) return arena.error();
    if (request.max_bytes != 0) {
      return FixedPlacement(*this, shards_.first(), request, {arena->group, ArenaKind::kGrowable})
          .with_the_pages_of(shard);
    }
    if (request.bytes > cap_to_device_size(memory_->device(), request.bytes)) return Refused{};
    return FixedPlacement(*this, shard, request, *arena).after_its_block();
  });
}

}  // namespace snugfit::detail
