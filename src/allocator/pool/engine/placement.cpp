#include <bit>

#include "allocator/automatic_limit.hpp"
#include "allocator/pool/engine/attempt.hpp"
#include "allocator/pool/policy/sizes.hpp"

namespace snugfit::detail {

/// Finds memory for one request that its own lane could not serve, without blocking.
class Engine::Placement : Attempt {
 public:
  Placement(Engine& engine, Shard& shard, const Request& request, ArenaId arena) noexcept
      : Attempt(engine, shard, request, arena) {}

  Outcome run() {
    const std::size_t held = memory_.held_bytes();
    const Rung quick = glance();
    Outcome outcome = room_.blame(quick ? *quick : climb());
    if (!room_.driver_refused()) {
      if (memory_.held_bytes() > held) waits_since_refusal_.reset();
    } else if (is<Served>(outcome) && is_paged()) {
      waits_since_refusal_ = waits_since_refusal_.value_or(0);
    }
    return outcome;
  }

 private:
  /// Keeps an optional request off the ladder unless there is the memory to make that succeed.
  /// Without it, all that long searches could find is a lucky hole.
  Rung glance() {
    if (!request_.is_optional) return {};
    const auto has_room = [this] { return new_memory_bytes() <= room_.bytes(); };
    if (is_hopeless()) finds_the_limit_higher();
    if (is_hopeless()) return Refused{};
    if (has_room() || std::exchange(has_glanced_, true)) return {};
    request_.only_glances = true;
    const ScopeExit look_properly([this] { request_.only_glances = false; });
    if (request_.alignment > memory_.geometry().page_bytes) reveal_memory();
    if (Rung outcome = reuse_finished()) return outcome;
    if (Rung outcome = reuse(arena_, Reuse::kFinished, room_.bytes() + hidden_bytes()))
      return outcome;
    if (Rung outcome = make_do(room_.bytes())) return outcome;
    if (finds_the_limit_higher() && has_room()) return {};

    // The memory of a graph that has died shows only after a poll.
    if (reclaimer_.may_give_back()) reclaimer_.poll_everything();
    const IdleBytes idle = reclaimer_.count_idle(new_memory_bytes());
    const bool can_wait = request_.may_block || (request_.may_queue_a_wait && may_use_views());
    const std::size_t usable = idle.finished + (can_wait ? idle.pending : 0);
    if (new_memory_bytes() <= room_.bytes() - memory_.spare_bytes() + usable) return {};
    // Those polls may have seen a hole's work finish, which leaves nothing to wait for.
    if (Rung outcome = make_do(room_.bytes())) return outcome;
    if (Rung blocked = request_.may_block ? wait_for_a_hole(room_.bytes()) : Rung()) return blocked;
    return Refused{.idle_bytes = usable};
  }

  /// The ladder. Growth comes before any wait, which would serialise streams meant to overlap.
  Outcome climb() {
    // Hidden memory cannot be skipped as a gap can.
    if (request_.alignment > memory_.geometry().page_bytes) reveal_memory();
    for (int round = 0; round < kMostRounds; ++round) {
      if (round == kMostRounds / 2) depth_ = Depth::kWhole;
      if (Rung outcome = reuse_finished()) return *outcome;
      if (Rung outcome = spare_a_refused_call()) return *outcome;
      if (Rung outcome = grow()) return *outcome;
      // The driver may just have shown that there is less room than the limit leaves.
      if (Rung outcome = room_.driver_refused() ? glance() : Rung()) return *outcome;
      if (is_due_to_look_for_room() && finds_the_limit_higher()) continue;
      if (Rung outcome = make_do(room_.bytes())) return *outcome;
      if (finds_the_limit_higher()) continue;
      if (Rung outcome = stitch()) return *outcome;
      if (learns_more_for_a_stitch()) continue;
      if (Rung outcome = move_or_wait()) return *outcome;
    }
    return Refused{};
  }

  /// Asking the driver costs more than a wait on the device, so before those it comes at doubling
  /// intervals.
  bool is_due_to_look_for_room() {
    return AutomaticLimit::of(memory_.budget()) != nullptr && may_have_to_wait() &&
           std::has_single_bit(++engine_.waits_at_the_limit_);
  }

  /// A driver that has refused comes after making do, or a full pool would call it on every step.
  /// It comes first only where it could spare a wait, and then at doubling intervals.
  Rung spare_a_refused_call() {
    if (!waits_since_refusal_ || !is_paged()) return {};
    const std::size_t spares = memory_.spare_bytes();
    if (Rung outcome = reuse(arena_, Reuse::kFinished, spares + hidden_bytes())) return outcome;
    if (may_have_to_wait() && std::has_single_bit(++*waits_since_refusal_)) return {};
    return make_do(spares);
  }

  /// A small block may borrow from the large ones, and a view may use the small ones' pages.
  bool may_have_to_wait() {
    if (is_work_unfinished_) return true;
    if (arena_.kind == ArenaKind::kSmall) return !poll({arena_.group, ArenaKind::kLarge});
    return may_use_views() && !poll({.kind = ArenaKind::kSmall});
  }

  /// The rungs of a pool that cannot grow by the whole request.
  Rung make_do(std::size_t room) {
    shard_.with([](Books& books) { books.note_the_limit(); });
    if (Rung outcome = reuse(arena_, Reuse::kBehindDeviceWait, room + hidden_bytes()))
      return outcome;
    reveal_memory();
    if (Rung outcome = borrow()) return outcome;
    return reuse_view();
  }

  void reveal_memory() {
    shard_.change([](Books& books) { books.reveal_memory(); });
  }
  std::size_t hidden_bytes() const {
    return shard_.with([&](Books& books) { return books.arena(arena_).hidden_bytes(); });
  }

  /// Places the block over free blocks, and over gaps that take `new_bytes` at most to fill.
  Rung reuse(ArenaId arena, Reuse reuse, std::size_t new_bytes) {
    const std::optional<Claim> claimed = claim(arena, reuse, new_bytes);
    return claimed ? finish(*claimed) : std::nullopt;
  }

  /// Every request polls, even if it could do without: a poll is what fences a stream's frees, so
  /// that they are known to have finished by the time that they are needed.
  Rung reuse_finished() {
    is_work_unfinished_ = !poll(arena_);
    const auto hides = [&](Books& books) {
      return books.arena(arena_).hides_blocks_from(request_.timeline);
    };
    if (Rung outcome = reuse(arena_, Reuse::kFinished, 0)) return outcome;
    // With room to double, a layout that drifts does less harm than a rewind.
    if (is_work_unfinished_ && memory_.held_bytes() > room_.bytes()) {
      shard_.with([](Books& books) { books.note_unfinished_work(); });
    }
    // The pool must not grow for ever while pending blocks hide the finished ones.
    if (shard_.with(hides) && go_deeper_if_paid_for()) poll(arena_);
    return {};
  }

  bool go_deeper_if_paid_for() {
    const auto pay = [&](Books& books) { return books.pay_for_whole_search(arena_, request_); };
    if (depth_ == Depth::kWhole || request_.only_glances || !shard_.with(pay)) return false;
    depth_ = Depth::kWhole;
    return true;
  }

  bool poll(ArenaId arena) { return poll_arena(shard_, arena, request_.timeline, depth_); }

  /// Takes as little new memory as will do.
  Rung grow() {
    if (Rung outcome = reuse(arena_, Reuse::kFinished, room_.bytes() + hidden_bytes()))
      return outcome;
    if (!is_paged()) return add_region();
    if (!engine_.growth_.widen(shard_, arena_, request_.size + request_.slack())) return {};
    return reuse(arena_, Reuse::kFinished, room_.bytes());
  }

  Rung add_region() {
    if (room_.bytes() == 0) return {};
    if (may_release_spares()) SNUGFIT_TRY(memory_.release_spares());
    const Outcome grant =
        engine_.growth_.add_region(shard_, arena_, request_.timeline, plain_bytes());
    if (is_drivers_refusal(grant)) room_.note_refusal();
    if (is<Served>(grant)) return reuse(arena_, Reuse::kFinished, 0);
    return is<Error>(grant) ? Rung(grant) : Rung();
  }

  /// With no page to be had, a small block goes among the large ones. Moving a page to it instead
  /// would undo the layout that the large blocks come back to.
  Rung borrow() {
    if (arena_.kind != ArenaKind::kSmall) return {};
    const ArenaId large{arena_.group, ArenaKind::kLarge};
    poll(large);
    if (Rung outcome = reuse(large, Reuse::kFinished, 0)) return outcome;
    return reuse(large, Reuse::kBehindDeviceWait, 0);
  }

  /// Groups have no views: sleep gives them new handles, and checkpoints name their addresses.
  bool may_use_views() const noexcept {
    return memory_.has_views() && arena_.group == Group{} && arena_.kind == ArenaKind::kLarge;
  }

  /// Finished or not, the oldest place is taken: any other choice would change as views are added.
  Rung reuse_view() {
    if (!may_use_views()) return {};
    poll({.kind = ArenaKind::kSmall});
    const auto claimed = engine_.stitcher_.claim({shard_, request_, depth_});
    return claimed ? finish(*claimed) : Rung();
  }

  Rung stitch() {
    if (!may_use_views() || stitch_has_failed_ || is_hopeless()) return {};
    const Stitcher::Search search{shard_, request_, depth_};
    if (whole_pages_of_room() > 0) {
      if (!engine_.stitcher_.would_do(search, whole_pages_of_room())) return {};
      SNUGFIT_TRY(grow_to_the_limit());
    }
    const Result<std::optional<ViewClaim>> claimed = engine_.stitcher_.stitch(search);
    stitch_has_failed_ = !claimed;
    return claimed && *claimed ? finish(**claimed) : Rung();
  }

  /// The polls so far were made in passing. Moving would ask properly, and then move what it found.
  bool learns_more_for_a_stitch() {
    if (!may_use_views() || !is_work_unfinished_ || std::exchange(has_asked_properly_, true) ||
        !reclaimer_.may_give_back()) {
      return false;
    }
    poll_arena(shard_, arena_, request_.timeline, depth_, &Timeline::poll);
    return true;
  }

  std::size_t whole_pages_of_room() const noexcept {
    return round_down(room_.bytes(), memory_.geometry().page_bytes);
  }

  /// What is left is less than the request. With it taken, the pool has the layout that every later
  /// step will find.
  Status grow_to_the_limit() {
    const std::size_t most = round_up(request_.size, memory_.geometry().page_bytes);
    while (const std::size_t bytes = std::min(whole_pages_of_room(), most)) {
      const Outcome grant = engine_.growth_.extend(shard_, bytes, may_release_spares());
      if (is<Error>(grant)) return std::get<Error>(grant);
      if (!is_drivers_refusal(grant) || !room_.note_refusal()) break;
    }
    return {};
  }

  /// Gives nothing if another round may now succeed.
  Rung move_or_wait() {
    if (is_hopeless()) return Refused{};
    Rung outcome = is_paged() ? move_idle_memory() : free_regions();
    if (!outcome) return {};
    const bool lacks_addresses = is<Refused>(*outcome) && std::get<Refused>(*outcome).for_addresses;
    if (is<Refused>(*outcome)) {
      if (Rung blocked = wait_for_a_hole(lacks_addresses ? kMaxRequestBytes : room_.bytes()))
        outcome = blocked;
    }
    if (lacks_addresses && is<Refused>(*outcome) && depth_ == Depth::kWhole) {
      const std::size_t unlent = engine_.addresses_.unlent_bytes();
      Waits waits = reclaimer_.drop_views_until([] { return false; }, depth_);
      if (engine_.addresses_.unlent_bytes() > unlent) return {};
      if (!waits.empty()) outcome = Blocked{std::move(waits)};
    }
    if (is<Error>(*outcome)) return outcome;
    if (is<Blocked>(*outcome) && request_.may_block)
      return go_deeper_if_paid_for() ? Rung() : outcome;
    return look_everywhere() ? Rung() : outcome;
  }

  Rung move_idle_memory() {
    Rung outcome;
    {
      // Claimed, so that the memory under the window is not what moves.
      const std::optional<Claim> window = claim(arena_, Reuse::kBehindDeviceWait, kMaxRequestBytes);
      if (!window) return Refused{.for_addresses = true};
      const ScopeExit give_up([&] { put_back(*window); });
      if (window->missing_bytes() <= room_.bytes()) return {};
      outcome = move_handles(window->missing_bytes() - room_.bytes());
    }
    if (!outcome || !is<Refused>(*outcome)) return outcome;
    // The window may cover only the edge of an idle handle. New pages throughout waste none.
    const std::size_t pages = new_memory_bytes();
    return pages > room_.bytes() ? move_handles(pages - room_.bytes()) : outcome;
  }

  /// The search for donors may see work finish that the stitch found running. The stitch then gets
  /// another round, before a move undoes the layout.
  Rung move_handles(std::size_t bytes) {
    return reclaimer_.make_room(bytes, depth_, request_.defers, [this] {
      return may_use_views() && is_work_unfinished_ && !std::exchange(has_called_off_a_move_, true);
    });
  }

  Rung free_regions() {
    const std::size_t room = memory_.budget().available_bytes();
    if (room < plain_bytes())
      return reclaimer_.make_room(plain_bytes() - room, depth_, request_.defers);
    if (!room_.driver_refused()) return {};
    // How much a refusing driver lacks is unknown, so whatever there is may help.
    const std::size_t held = memory_.held_bytes();
    Result<Waits> waits = reclaimer_.give_back(plain_bytes(), depth_);
    if (!waits) return waits.error();
    if (memory_.held_bytes() < held) return {};
    return waits->empty() ? Outcome(Refused{}) : Blocked{*std::move(waits)};
  }

  /// A small block may wait to borrow from the large ones.
  Rung wait_for_a_hole(std::size_t new_bytes) {
    if (Rung blocked = wait_in_place(arena_, new_bytes)) return blocked;
    return arena_.kind == ArenaKind::kSmall ? wait_in_place({arena_.group}, 0) : Rung();
  }

  /// The work after which the block would fit where free blocks lie, with nothing moved.
  Rung wait_in_place(ArenaId id, std::size_t new_bytes) {
    Waits waits;
    in_window(id, Reuse::kAfterHostWait, new_bytes, [&](Arena& arena, NodeId first, Range block) {
      waits = arena.work_in(first, block);
      if (request_.defers) arena.defer(first, block);
    });
    std::erase_if(waits,
                  [&](const auto& work) { return work.timeline.get() == request_.timeline; });
    return waits.empty() ? Rung() : Blocked{.work = std::move(waits), .fits_in_place = true};
  }

  /// Surveys, decides and uses the window, if there is one, under one hold of the shard's lock.
  template <typename Use>
  void in_window(ArenaId id, Reuse reuse, std::size_t new_bytes, Use use) {
    shard_.change([&](Books& books) {
      Arena& arena = books.arena(id);
      arena.lane_for(request_.timeline);
      arena.survey(request_, reuse, depth_, engine_.survey_);
      const Shape shape{request_.size, request_.alignment};
      const std::optional<Window> window =
          best_window(engine_.survey_.pieces, shape, memory_.geometry());
      if (!window || window->missing_bytes > new_bytes) return;
      use(arena, engine_.survey_.nodes[window->first_piece], window->block);
    });
  }

  std::optional<Claim> claim(ArenaId id, Reuse reuse, std::size_t new_bytes) {
    std::optional<Claim> claimed;
    in_window(id, reuse, new_bytes, [&](Arena& arena, NodeId first, Range block) {
      claimed = arena.claim(first, block);
    });
    return claimed;
  }

  std::size_t plain_bytes() const noexcept {
    return detail::plain_bytes(request_.size, request_.alignment,
                               memory_.device().info().plain_alignment);
  }

  std::size_t new_memory_bytes() const noexcept {
    return is_paged() ? round_up(request_.size, memory_.geometry().page_bytes) : plain_bytes();
  }

  bool is_paged() const noexcept { return memory_.geometry().is_paged() && !request_.shareable; }

  std::optional<std::uint64_t>& waits_since_refusal_ = engine_.waits_since_refusal_;
  bool is_work_unfinished_ = false;
  bool has_glanced_ = false;
  bool has_asked_properly_ = false;
  bool has_called_off_a_move_ = false;
  bool stitch_has_failed_ = false;
};

Outcome Engine::place(Shard& shard, const Request& request) {
  return keeping_nothing_on_failure([&]() -> Outcome {
    SNUGFIT_TRY(keep_house(shard));
    // Anew for each try: its group may have been released or put to sleep meanwhile.
    const auto arena = shard.with([&](const Books& books) { return books.arena_for(request); });
    if (!arena) return arena.error();
    return request.address != 0 || request.max_bytes != 0
               ? place_at_an_address(shard, request, *arena)
               : Placement(*this, shard, request, *arena).run();
  });
}

}  // namespace snugfit::detail
