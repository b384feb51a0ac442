#include "allocator/pool/engine/placement.hpp"

#include "core/text.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

// Each round but the last has made room, which another thread or allocator may yet take.
constexpr int kMostRounds = 64;

std::size_t missing_bytes(const Claim& claim) {
  std::size_t bytes = 0;
  for (const Range& gap : claim.gaps) bytes += gap.size();
  return bytes;
}

template <typename Kind>
bool is(const std::optional<Outcome>& outcome) {
  return outcome && std::holds_alternative<Kind>(*outcome);
}

}  // namespace

/// Surveys, decides and uses the window, all under one hold of the shard's lock.
template <typename Use>
auto Placement::with_window(ArenaId id, Reuse reuse, std::size_t new_bytes, Use use) {
  return shard_.change([&](Books& books) {
    Arena& arena = books.arena(id);
    Survey& survey = parts_.survey;
    arena.lane_for(request_.timeline);
    arena.survey(request_, reuse, depth_, survey);
    const Shape shape{request_.size, request_.alignment, request_.shareable};
    const std::optional<Window> window =
        best_window(survey.pieces, shape, parts_.memory.geometry());
    return window && window->missing_bytes <= new_bytes
               ? std::optional(use(arena, survey.nodes[window->first_piece], window->block))
               : std::nullopt;
  });
}

std::optional<Claim> Placement::claim(ArenaId id, Reuse reuse, std::size_t new_bytes) {
  return with_window(id, reuse, new_bytes, [](Arena& arena, NodeId first, Range block) {
    return arena.claim(first, block);
  });
}

Outcome Placement::run() { return room_.blame(request_.address != 0 ? at_its_address() : climb()); }

/// The ladder. Growth comes before any wait, which would serialise streams meant to overlap.
Outcome Placement::climb() {
  for (int round = 0; round < kMostRounds; ++round) {
    if (Rung outcome = reuse(arena_, Reuse::kFinished, 0)) return *outcome;
    poll(arena_);
    if (Rung outcome = grow()) return *outcome;
    if (Rung outcome = reuse(arena_, Reuse::kBehindDeviceWait, room_.bytes())) return *outcome;
    if (Rung outcome = borrow()) return *outcome;
    if (Rung outcome = make_room()) return *outcome;
  }
  return Refused{};
}

/// Places the block over free blocks, and over gaps that take `new_bytes` at most to fill.
Placement::Rung Placement::reuse(ArenaId arena, Reuse reuse, std::size_t new_bytes) {
  const std::optional<Claim> claimed = claim(arena, reuse, new_bytes);
  return claimed ? finish(*claimed) : std::nullopt;
}

void Placement::poll(ArenaId arena) {
  Waits waits;
  shard_.with([&](Books& books) {
    books.arena(arena).add_work_to_poll(waits, request_.timeline, Depth::kBounded);
  });
  merge_waits(waits);
  for (const PendingWork& work : waits) work.timeline->poll_in_passing(work.stamp);
  shard_.change([&](Books& books) { books.arena(arena).settle(Depth::kBounded); });
}

/// Takes as little new memory as will do, and none if the poll has brought enough to light.
Placement::Rung Placement::grow() {
  if (Rung outcome = reuse(arena_, Reuse::kFinished, room_.bytes())) return outcome;
  if (!is_paged()) return add_region();
  if (!parts_.growth.widen(shard_, arena_, request_.size + request_.slack())) return {};
  return reuse(arena_, Reuse::kFinished, room_.bytes());
}

Placement::Rung Placement::add_region() {
  if (parts_.memory.spare_bytes() > 0 && parts_.reclaimer.may_give_back())
    SNUGFIT_TRY(parts_.memory.release_spares());
  const Result<Grant> grant =
      parts_.growth.add_region(shard_, arena_, request_.timeline, region_bytes());
  if (!grant) return grant.error();
  if (*grant == Grant::kDriverRefused) room_.note_refusal();
  return *grant == Grant::kGranted ? reuse(arena_, Reuse::kFinished, 0) : std::nullopt;
}

/// With no page to be had, a small block goes among the large ones. Moving a page to it instead
/// would undo the layout that the large blocks come back to.
Placement::Rung Placement::borrow() {
  if (arena_.kind != ArenaKind::kSmall) return {};
  const ArenaId large{arena_.group, ArenaKind::kLarge};
  poll(large);
  if (Rung outcome = reuse(large, Reuse::kFinished, 0)) return outcome;
  return reuse(large, Reuse::kBehindDeviceWait, 0);
}

/// Gives nothing if another round may now succeed.
Placement::Rung Placement::make_room() {
  if (is_hopeless()) return Refused{};
  Rung outcome = is_paged() ? move_idle_memory() : free_regions();
  if (is<Refused>(outcome)) {
    const bool for_addresses = std::get<Refused>(*outcome).for_addresses;
    Rung blocked = wait_in_place(arena_, for_addresses ? kMaxRequestBytes : room_.bytes());
    if (!blocked && arena_.kind == ArenaKind::kSmall) blocked = wait_in_place({arena_.group}, 0);
    if (blocked) outcome = blocked;
  }
  const bool would_fail = is<Refused>(outcome) || (is<Blocked>(outcome) && !request_.may_block);
  if (!would_fail || std::exchange(depth_, Depth::kWhole) == Depth::kWhole) return outcome;
  parts_.reclaimer.poll_everything();
  SNUGFIT_TRY(parts_.reclaimer.collect_released(Depth::kWhole));
  return {};
}

Placement::Rung Placement::move_idle_memory() {
  Rung outcome;
  {
    // Claimed, so that the memory under the window is not what moves.
    const std::optional<Claim> window = claim(arena_, Reuse::kBehindDeviceWait, kMaxRequestBytes);
    if (!window) return Refused{.for_addresses = true};
    const ScopeExit give_up([&] { put_back(*window); });
    if (missing_bytes(*window) <= room_.bytes()) return {};
    outcome =
        parts_.reclaimer.make_room(missing_bytes(*window) - room_.bytes(), depth_, request_.defers);
  }
  if (!is<Refused>(outcome)) return outcome;
  // The window may cover only the edge of an idle handle. New pages throughout waste none.
  const std::size_t pages = round_up(request_.size, parts_.memory.geometry().page_bytes);
  return pages > room_.bytes()
             ? parts_.reclaimer.make_room(pages - room_.bytes(), depth_, request_.defers)
             : outcome;
}

Placement::Rung Placement::free_regions() {
  const std::size_t room = parts_.memory.budget().available_bytes();
  if (room < region_bytes())
    return parts_.reclaimer.make_room(region_bytes() - room, depth_, request_.defers);
  // How much a refusing driver lacks is unknown, so whatever there is may help.
  const std::size_t held = parts_.memory.held_bytes();
  Result<Waits> waits = parts_.reclaimer.give_back(region_bytes());
  if (!waits) return waits.error();
  if (parts_.memory.held_bytes() < held) return {};
  return waits->empty() ? Outcome(Refused{}) : Blocked{*std::move(waits)};
}

/// The work after which the block would fit where free blocks lie, with nothing moved.
Placement::Rung Placement::wait_in_place(ArenaId id, std::size_t new_bytes) {
  std::optional<Waits> waits = with_window(id, Reuse::kAfterHostWait, new_bytes,
                                           [&](Arena& arena, NodeId first, Range block) {
                                             if (request_.defers) arena.defer(first, block);
                                             return arena.work_in(first, block);
                                           });
  if (!waits) return {};
  std::erase_if(*waits, [&](const auto& work) { return work.timeline.get() == request_.timeline; });
  return waits->empty() ? Rung() : Blocked{*std::move(waits)};
}

Outcome Placement::at_its_address() {
  const auto claimed =
      shard_.change([&](Books& books) { return books.claim_address(arena_, request_); });
  if (!claimed) {
    return Error(ErrorCode::kFailedPrecondition, "the group has no free memory for the block at " +
                                                     format_address(to_pointer(request_.address)));
  }
  ScopeExit give_up([&] { put_back(*claimed); });
  Waits for_host;
  for (const PendingWork& work : claimed->waits) {
    if (work.timeline.get() == request_.timeline || work.timeline->poll_in_passing(work.stamp))
      continue;
    if (!work.timeline->can_be_waited_for(work.stamp)) return Refused{};
    if (!may_reuse(request_, Reuse::kBehindDeviceWait, *work.timeline, work.stamp))
      for_host.push_back(work);
  }
  if (!for_host.empty()) return Blocked{std::move(for_host)};
  give_up.dismiss();
  return finish(*claimed).value_or(Refused{});
}

void Placement::put_back(const Claim& claim) noexcept {
  shard_.change([&](Books& books) { books.arena(claim.arena).put_back(claim); });
}

/// Orders the request's stream after the claim's work, fills its gaps, and hands the block out.
Placement::Rung Placement::finish(const Claim& claim) {
  ScopeExit give_up([&] { put_back(claim); });
  if (const Status queued = queue_waits(claim.waits); !queued) {
    // A stream that has just been found capturing is left alone from now on.
    return queued.error().code() == ErrorCode::kCapturing ? Rung() : queued.error();
  }
  if (!claim.gaps.empty()) {
    const bool may_release = parts_.memory.spare_bytes() > 0 && parts_.reclaimer.may_give_back();
    const Result<Grant> grant = parts_.memory.fill(claim.gaps, arena_.group, may_release);
    if (!grant) return grant.error();
    if (*grant == Grant::kDriverRefused && !room_.note_refusal()) return Refused{};
    if (*grant != Grant::kGranted) return {};
  }
  give_up.dismiss();
  shard_.change([&](Books& books) { books.hand_out(claim, request_); });
  return Served{claim.block.begin};
}

Status Placement::queue_waits(const Waits& waits) const {
  Timeline* const waiter = request_.timeline;
  bool waited = false;
  for (const PendingWork& work : waits) {
    if (work.timeline.get() == waiter || work.finished()) continue;
    Device& device = waiter->device();
    if (!std::exchange(waited, true)) {
      device.known_streams().fence_before_wait(device, waiter->native());
    }
    SNUGFIT_TRY(work.timeline->order_before(work.stamp, device, waiter->native()));
  }
  // If the handle is recycled before the free, this event is all that stands for those waits.
  if (waited && waiter->is_bare()) SNUGFIT_TRY(waiter->mark());
  return {};
}

std::size_t Placement::region_bytes() const noexcept {
  const std::size_t given =
      std::min(request_.alignment, parts_.memory.device().info().plain_alignment);
  return request_.size + round_up(request_.alignment - given, kMinAlignment);
}

/// Nothing can help a request that does not fit beside the live bytes.
bool Placement::is_hopeless() const noexcept {
  return !parts_.groups.any_is_asleep() &&
         parts_.shards.totals().bytes + request_.bytes > parts_.memory.reach_bytes();
}

}  // namespace snugfit::detail
