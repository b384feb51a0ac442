#include "allocator/pool/place.hpp"

#include <algorithm>

#include "allocator/pool/backing.hpp"
#include "allocator/pool/claim.hpp"
#include "allocator/pool/growth.hpp"
#include "allocator/pool/handle_policy.hpp"
#include "allocator/pool/runs.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

/// One request's way through the slow path. A step that changes what is free asks for another
/// round, since the best window may have changed with it.
class Placement {
 public:
  Placement(PoolState& pool, const Request& request)
      : pool_(pool), request_(request), arena_(*request.arena), shard_(*arena_.shard) {}

  Address address() const { return address_; }

  Attempt run() {
    poll_other_streams(arena_, request_.timeline);
    note_taker();
    if (arena_.is_paged()) update_allowance(pool_, request_.size);
    for (;;) {
      Attempt attempt = arena_.is_paged() ? try_pages() : try_regions();
      // A stream that was to be waited for has just been found capturing, and is now left alone.
      if (!attempt && attempt.error().code() == ErrorCode::kCapturing && ++races_ <= kMostRaces) {
        continue;
      }
      if (!attempt || address_ != 0) return attempt;
      if (!*attempt) continue;
      if ((*attempt)->wait.timeline && is_hopeless()) (*attempt)->wait = {};
      (*attempt)->driver_refused |= driver_refused_;
      return attempt;
    }
  }

  Attempt run_at(Address address) {
    poll_other_streams(arena_, request_.timeline);
    std::unique_lock lock(shard_.lock);
    lane_ = &shard_.lane_for(arena_, request_.timeline);
    const std::optional<Window> window = window_at(request_, address);
    if (!window) {
      return Error(
          ErrorCode::kFailedPrecondition,
          "the group has no free memory for the block at " + format_address(to_pointer(address)));
    }
    Claim claim(arena_, window->first, window->block);
    lock.unlock();
    Waits for_host = claim.waits();
    std::erase_if(for_host, [&](const PendingWork& work) {
      return work.timeline.get() == request_.timeline ||
             (request_.may_queue_a_wait && work.timeline->can_be_ordered_before(work.stamp));
    });
    if (!for_host.empty()) return Obstacle{.wait = oldest_wait(for_host)};
    return finish(claim, *window);
  }

 private:
  static constexpr std::nullopt_t kNextRound = std::nullopt;

  /// No wait can help a request that does not fit beside the live bytes.
  bool is_hopeless() const {
    const auto sleeps = [](const auto& entry) { return entry.second.arenas.large->asleep; };
    if (std::any_of(pool_.groups.begin(), pool_.groups.end(), sleeps)) return false;
    const std::size_t most = reach_on(pool_.supply.device(), pool_.supply.budget().limit_bytes());
    return live_bytes(pool_) + request_.bytes > most;
  }

  /// The first stream to take memory gets all that is finished, so that its warm path sees it. When
  /// a second comes, it is shared out again.
  void note_taker() {
    const std::lock_guard lock(shard_.lock);
    lane_ = &shard_.lane_for(arena_, request_.timeline);
    if (arena_.mixed || arena_.first_taker == lane_) return;
    // What a graph's lane takes merges with its frees, and is lost for as long as the graph lives.
    if (arena_.first_taker == nullptr && request_.is_for_graph()) {
      return shard_.set_growing_end(arena_, arena_.top, true);
    }
    if (arena_.first_taker != nullptr) {
      if (arena_.first_takers_end == 0 && arena_.top != kNoNode) {
        arena_.first_takers_end = shard_.blocks[arena_.top].offset;
      }
      shard_.set_growing_end(arena_, arena_.top, true);
      const Timeline* first = arena_.first_taker->timeline.get();
      if (arena_.pinned && first != nullptr && first->is_whole_device()) return;
      return shard_.move_finished(*arena_.first_taker, *arena_.ready);
    }
    shard_.reserve_nodes(2);
    arena_.first_taker = lane_;
    for (Lane* other : arena_.lanes) {
      if (other != arena_.holes && other != arena_.parked) shard_.move_finished(*other, *lane_);
    }
    if (arena_.first_takers_end != 0)
      shard_.move_finished(*lane_, *arena_.ready, arena_.first_takers_end);
  }

  Attempt try_pages() {
    const std::size_t room = room_for_pages(pool_, driver_refused_);
    std::unique_lock lock(shard_.lock);
    // After a cut the block stays where it was going. Otherwise it would shun the new hole, and cut
    // the next handle too.
    std::optional<Window> window;
    if (cut_for_ != 0)
      window = find_window(pool_, request_, Reuse::kFinished, std::exchange(cut_for_, 0));
    if (!window) window = find_window(pool_, request_, Reuse::kFinished);
    if (!window && !out_of_addresses_) {
      lock.unlock();
      const std::size_t slack = request_.alignment - kMinAlignment;
      out_of_addresses_ = !add_span(pool_, arena_, request_.size + slack);
      return kNextRound;
    }
    // Below the limit growth comes first: a wait would serialise streams meant to overlap.
    if (!window || window->unbacked_bytes > room) prefer(window, Reuse::kBehindDeviceWait);
    if (!window) return wait_for_window(lock, Shard::kNever, Obstacle{.no_addresses = true});

    const std::size_t allowance =
        recut_impossible_ ? Shard::kNever : pool_.overhang_allowance.load();
    if (const auto handle = overhung_handle(arena_, window->first, window->block, allowance)) {
      lock.unlock();
      cut_for_ = window->block.begin;
      cut_end_ = std::max(cut_end_, handle->end);
      Attempt attempt = recut(*handle, !pool_.tight);
      if (!attempt || !*attempt ||
          ((*attempt)->wait.timeline && cut_is_worth_a_wait((*attempt)->wait))) {
        return attempt;
      }
      recut_impossible_ = true;
      return kNextRound;
    }

    const std::optional<Range> last_resort =
        overhung_handle(arena_, window->first, window->block, 0);
    Obstacle obstacle;
    {
      Claim claim(arena_, window->first, range_to_claim(*window, room));
      lock.unlock();
      Attempt attempt = window->unbacked_bytes > room
                            ? make_room(pool_, window->unbacked_bytes - room)
                            : Attempt(std::nullopt);
      if (!attempt) return attempt;
      if (!*attempt) {
        // The small arena takes its few pages from the large one even where there is room.
        pool_.has_moved_pages |=
            window->unbacked_bytes > room && arena_.kind == ArenaKind::kLargePages;
        return back_and_finish(claim, *window);
      }
      obstacle = **attempt;
    }
    if (obstacle.wait.timeline) return obstacle;
    if (last_resort) return recut(*last_resort, false);
    lock.lock();
    return wait_for_window(lock, window->unbacked_bytes, Obstacle{});
  }

  /// A stream that stays busy on the handle could keep the request waiting for ever, and a wait for
  /// the whole device could be one for a peer that waits for this thread.
  bool cut_is_worth_a_wait(const PendingWork& work) const {
    return !work.timeline->is_whole_device() && request_.may_block &&
           request_.attempts <= kMostWaitsForCuts;
  }

  void prefer(std::optional<Window>& window, Reuse reuse) const {
    const std::optional<Window> other = find_window(pool_, request_, reuse);
    if (other && (!window || other->unbacked_bytes < window->unbacked_bytes)) window = other;
  }

  /// The block, the rest of any new page that it touches, and what is worth mapping ahead.
  Range range_to_claim(const Window& window, std::size_t room) const {
    const BlockMap& blocks = shard_.blocks;
    Range range = window.block;
    if (is_unbacked(arena_, blocks[window.first]))
      range.begin = pool_.addresses.page_floor(range.begin);
    NodeId last = window.first;
    while (blocks[last].end() < range.end) last = blocks[last].after;
    if (!is_unbacked(arena_, blocks[last])) return range;
    range.end = pool_.addresses.page_ceiling(range.end);
    if (window.unbacked_bytes >= room || backing_failed_) return range;
    const std::size_t most = std::min(room - window.unbacked_bytes, blocks[last].end() - range.end);
    if (last == arena_.top) {
      range.end +=
          growth_ahead(pool_, arena_, range.end - std::max(range.begin, blocks[last].offset), most);
    } else if (cut_end_ > range.end && cut_end_ - range.end <= most &&
               !is_worth_a_hole(pool_, cut_end_ - range.end)) {
      range.end = cut_end_;
    }
    return range;
  }

  /// Cuts an idle handle into pieces where it lies, or makes a hole of it, in which the block then
  /// gets handles of its own size.
  Attempt recut(Range handle, bool in_place) {
    if (!pool_.may_give_back()) return Obstacle{};
    poll_streams(arena_);
    std::vector<IdleUnit> idle;
    find_idle(pool_, arena_, idle, handle);
    if (idle.empty()) return kNextRound;
    if (!idle[0].waits.empty()) return Obstacle{.wait = oldest_wait(idle)};
    if (in_place) {
      SNUGFIT_TRY(subdivide(pool_, idle[0], pool_.overhang_allowance));
    } else {
      SNUGFIT_TRY(evict(pool_, idle[0]));
    }
    return kNextRound;
  }

  Attempt back_and_finish(Claim& claim, const Window& window) {
    if (claim.gaps().empty()) return finish(claim, window);
    SNUGFIT_TRY(order_after(claim.waits()));
    Backing backing(pool_);
    Attempt attempt = backing.fill(arena_, claim.gaps(), window.block);
    if (!attempt) return attempt;
    if (!*attempt) return hand_out(claim, backing.mapped(), window);
    // The driver's refusal is the limit from here on. Otherwise another thread took the room.
    if ((*attempt)->driver_refused ? std::exchange(driver_refused_, true) : ++races_ > kMostRaces) {
      return attempt;
    }
    backing_failed_ = true;
    return kNextRound;
  }

  Attempt try_regions() {
    std::unique_lock lock(shard_.lock);
    std::optional<Window> window = find_window(pool_, request_, Reuse::kFinished);
    if (!window) {
      lock.unlock();
      Attempt grown =
          add_region(pool_, arena_, arena_.mixed ? *arena_.ready : *lane_, region_bytes());
      if (!grown || !*grown) return grown;
      driver_refused_ = (*grown)->driver_refused;
      lock.lock();
      window = find_window(pool_, request_, Reuse::kBehindDeviceWait);
    }
    if (window) {
      Claim claim(arena_, window->first, window->block);
      lock.unlock();
      return finish(claim, *window);
    }
    lock.unlock();
    Attempt attempt = return_idle_memory();
    if (!attempt || !*attempt) return attempt;
    lock.lock();
    return wait_for_window(lock, Shard::kNever, **attempt);
  }

  std::size_t region_bytes() const {
    const std::size_t given = pool_.supply.device().info().plain_alignment;
    return request_.size +
           round_up(request_.alignment - std::min(request_.alignment, given), kMinAlignment);
  }

  Attempt return_idle_memory() {
    Supply& supply = pool_.supply;
    if (!pool_.may_give_back()) return Obstacle{};
    // How much a refusing driver lacks is unknown, so it gets one unit after another.
    const std::size_t room = std::min(supply.budget().available_bytes(), region_bytes() - 1);
    const std::size_t lacking = driver_refused_ ? 1 : region_bytes() - room;
    if (lacking > supply.spare_bytes()) {
      Attempt attempt = make_room(pool_, lacking - supply.spare_bytes());
      if (!attempt || *attempt) return attempt;
    }
    if (driver_refused_) SNUGFIT_TRY(give_back_idle(pool_, region_bytes()));
    SNUGFIT_TRY(supply.release_spares(Shard::kNever));
    return kNextRound;
  }

  /// The work to wait for if that opens a window needing less than `unbacked_bytes`.
  Attempt wait_for_window(std::unique_lock<SpinLock>& lock, std::size_t unbacked_bytes,
                          Obstacle otherwise) {
    const std::optional<Window> window = find_window(pool_, request_, Reuse::kAfterHostWait);
    if (!window || window->unbacked_bytes >= unbacked_bytes) return otherwise;
    Claim claim(arena_, window->first, range_to_claim(*window, 0));
    lock.unlock();
    Waits others = claim.waits();
    std::erase_if(others,
                  [&](const auto& work) { return work.timeline.get() == request_.timeline; });
    if (others.empty()) return ++races_ > kMostRaces ? Attempt(otherwise) : Attempt(kNextRound);
    return Obstacle{.wait = oldest_wait(others)};
  }

  Status order_after(const Waits& waits) {
    Timeline* const waiter = request_.timeline;
    bool waited = false;
    for (const PendingWork& work : waits) {
      if (work.timeline.get() == waiter) continue;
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

  Attempt finish(Claim& claim, const Window& window) {
    SNUGFIT_TRY(order_after(claim.waits()));
    Units none;
    return hand_out(claim, none, window);
  }

  Attempt hand_out(Claim& claim, Units& units, const Window& window) {
    claim.end_as_block(units, *lane_, window.block, request_.bytes, request_.tag);
    address_ = window.block.begin;
    return std::nullopt;
  }

  static constexpr int kMostRaces = 64;
  static constexpr int kMostWaitsForCuts = 8;

  PoolState& pool_;
  const Request& request_;
  Arena& arena_;
  Shard& shard_;
  Lane* lane_ = nullptr;
  Address address_ = 0;
  Address cut_for_ = 0;
  Address cut_end_ = 0;
  bool driver_refused_ = false;
  bool backing_failed_ = false;
  bool out_of_addresses_ = false;
  bool recut_impossible_ = false;
  int races_ = 0;
};

}  // namespace

Address place_in_lane(const PoolState& pool, const Request& request, Lane& lane) {
  const Arena& arena = *request.arena;
  Shard& shard = *arena.shard;
  if (arena.kind == ArenaKind::kWholeRegions) return 0;
  shard.reserve_nodes(2);
  const auto block_in = [&](NodeId id) {
    const Address begin = align_up(shard.blocks[id].offset, request.alignment);
    return Range{begin, begin + request.size};
  };
  NodeId id = shard.blocks.find(lane.set, request.size);
  if (id != kNoNode && block_in(id).end > shard.blocks[id].end()) {
    id = shard.blocks.find(lane.set, request.size + request.alignment - kMinAlignment);
  }
  if (id == kNoNode) return 0;
  const Range block = block_in(id);
  if (arena.kind == ArenaKind::kLargePages &&
      shard.live_bytes + request.bytes > shard.careful_above) {
    // The slow path sets the threshold to 0 once it has seen the demand that passed it.
    if (shard.careful_above != 0) return 0;
    if (overhung_handle(arena, id, block, pool.overhang_allowance)) return 0;
  }
  return shard.hand_out(shard.carve(id, block), request.bytes, request.tag);
}

Attempt place(PoolState& pool, const Request& request, Address& address) {
  Placement placement(pool, request);
  Attempt attempt = placement.run();
  address = placement.address();
  return attempt;
}

Attempt place_at(PoolState& pool, const Request& request, Address address) {
  return Placement(pool, request).run_at(address);
}

}  // namespace snugfit::detail
