#include "allocator/pool/engine/reclaimer.hpp"

#include <numeric>

#include "allocator/pool/policy/sizes.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kEverything = kMaxRequestBytes;

// Each request gives this many released groups a turn. One that is not yet empty then skips a turn
// for every so many of its nodes, so the cost of a turn does not grow with them.
constexpr std::size_t kTurnsPerRequest = 2;
constexpr std::size_t kNodesPerTurn = 32;

// A bounded search gives up after this many views whose work is unfinished.
constexpr std::size_t kBusyViewsToPassOver = 8;

constexpr std::size_t kFewestNewVacancies = 16;

/// False if some of it cannot be waited for.
bool keep_unfinished(Waits& waits) {
  std::erase_if(waits, [](const PendingWork& work) { return work.finished(); });
  return std::ranges::all_of(
      waits, [](const PendingWork& work) { return work.timeline->can_be_waited_for(work.stamp); });
}

/// Asks the driver about their work, drops those that nobody could wait for, and sorts the rest.
void bring_up_to_date(std::vector<Idle>& idle) {
  Waits all;
  for (const Idle& each : idle) all.insert(all.end(), each.waits.begin(), each.waits.end());
  poll_each(std::move(all));
  std::erase_if(idle, [](Idle& each) { return !keep_unfinished(each.waits); });
  std::sort(idle.begin(), idle.end(), [](const Idle& left, const Idle& right) {
    return left.range.begin < right.range.begin;
  });
}

std::vector<Donor> donors_of(const std::vector<Idle>& idle) {
  std::vector<Donor> donors;
  donors.reserve(idle.size());
  for (const Idle& each : idle) {
    std::uint64_t age = 0;
    for (const PendingWork& work : each.waits) age = std::max(age, work.timeline->age(work.stamp));
    donors.push_back({each.range, age, each.arena.kind == ArenaKind::kSmall, each.is_parked});
  }
  return donors;
}

std::size_t sum(const Shares& shares) {
  return std::accumulate(shares.begin(), shares.end(), std::size_t{0});
}

}  // namespace

Reclaimer::Reclaimer(Shards& shards, Memory& memory, AddressSpace& addresses,
                     const StreamTracker& streams)
    : shards_(shards),
      memory_(memory),
      addresses_(addresses),
      streams_(streams),
      extent_at_([&memory](Address address) { return memory.extent_at(address); }) {}

std::vector<Idle> Reclaimer::find_idle(std::size_t bytes, Depth depth) {
  std::vector<Idle> idle;
  shards_.change_each([&](Books& books) { books.find_idle(bytes, depth, extent_at_, idle); });
  bring_up_to_date(idle);
  return idle;
}

/// Whole handles, so perhaps more than `bytes`.
Range Reclaimer::last_part(const Idle& idle, std::size_t bytes) const noexcept {
  return {memory_.extent_at(idle.range.end - bytes).begin, idle.range.end};
}

/// One handle at a time, so that a failed call leaves each of them either in place or gone.
Status Reclaimer::evict(const Idle& idle, Range part) {
  Shard& shard = shards_.at(idle.shard);
  while (part.size() > 0) {
    const Range extent = memory_.extent_at(part.begin);
    part.begin = extent.end;
    const auto claim = shard.change([&](Books& books) { return books.claim_idle(idle, extent); });
    if (!claim) continue;
    Status removed = memory_.remove(extent.begin);
    shard.change([&](Books& books) {
      Arena& arena = books.arena(claim->arena);
      removed ? arena.end_as_gap(*claim) : arena.put_back(*claim);
    });
    if (!removed) return removed;
  }
  return {};
}

Status Reclaimer::evict_finished(const std::vector<Idle>& idle, const Shares& shares) {
  for (std::size_t index = 0; index < idle.size(); ++index) {
    if (shares[index] == 0 || !idle[index].waits.empty()) continue;
    SNUGFIT_TRY(evict(idle[index], last_part(idle[index], shares[index])));
  }
  return {};
}

Waits Reclaimer::work_on(const std::vector<Idle>& idle, const Shares& shares, bool defers) {
  Waits waits;
  for (std::size_t index = 0; index < idle.size(); ++index) {
    const Idle& each = idle[index];
    if (shares[index] == 0 || each.waits.empty()) continue;
    if (defers) shards_.at(each.shard).with([&](Books& books) { books.defer_idle(each); });
    waits.insert(waits.end(), each.waits.begin(), each.waits.end());
  }
  merge_waits(waits);
  return waits;
}

std::optional<Outcome> Reclaimer::make_room(std::size_t bytes, Depth depth, bool defers,
                                            const std::function<bool()>& calls_off) {
  if (!may_give_back()) return Refused{};
  const std::vector<Idle> idle = find_idle(bytes, depth);
  const Shares shares = shares_to_move(donors_of(idle), bytes);
  if (sum(shares) < bytes) return Refused{};
  // Nothing moves before a wait, after which there may be a window that needs none of it.
  if (Waits waits = work_on(idle, shares, defers); !waits.empty()) return Blocked{std::move(waits)};
  if (calls_off && calls_off()) return std::nullopt;
  SNUGFIT_TRY(evict_finished(idle, shares));
  return std::nullopt;
}

Result<Waits> Reclaimer::give_back(std::size_t bytes, Depth depth) {
  if (!may_give_back()) return Waits();
  if (depth == Depth::kWhole) {
    poll_everything();
    SNUGFIT_TRY(collect_released(depth));
  }
  bytes -= std::min(bytes, memory_.spare_bytes());
  const std::vector<Idle> idle = find_idle(bytes, depth);
  const Shares shares = shares_to_move(donors_of(idle), bytes);
  SNUGFIT_TRY(evict_finished(idle, shares));
  SNUGFIT_TRY(memory_.release_spares());
  if (depth == Depth::kWhole) {
    SNUGFIT_TRY(drop_empty_views());
    SNUGFIT_TRY(drop_empty_spans());
  }
  return work_on(idle, shares, true);
}

IdleBytes Reclaimer::count_idle(std::size_t enough) {
  IdleBytes bytes{.finished = memory_.spare_bytes(), .is_frozen = !may_give_back()};
  if (bytes.is_frozen) return bytes;
  for (const Idle& each : find_idle(enough, Depth::kWhole)) {
    (each.waits.empty() ? bytes.finished : bytes.pending) += each.range.size();
  }
  return bytes;
}

Status Reclaimer::take_left_pages(std::size_t bytes) {
  Shard& shard = shards_.first();
  const std::size_t left = shard.with([](const Books& books) {
    const Arena* const growable = books.plain_arena(ArenaKind::kGrowable);
    return growable != nullptr ? growable->left_pages_bytes() : 0;
  });
  if (bytes <= memory_.spare_bytes() || left <= most_left_pages(memory_.held_bytes()) ||
      !may_give_back()) {
    return {};
  }
  poll_arena(shard, {.kind = ArenaKind::kGrowable}, nullptr, Depth::kBounded);
  while (bytes > memory_.spare_bytes()) {
    const std::size_t spares = memory_.spare_bytes();
    std::vector<Idle> idle;
    shard.change([&](Books& books) { books.find_left_pages(extent_at_, idle); });
    bring_up_to_date(idle);
    SNUGFIT_TRY(evict_finished(idle, shares_to_move(donors_of(idle), bytes - spares)));
    if (memory_.spare_bytes() == spares) break;
  }
  return {};
}

Status Reclaimer::drop_empty_spans(std::optional<Group> only) {
  std::vector<std::pair<ArenaId, Range>> spans;
  const auto list = [&](const Arena& arena) {
    for (const Range& span : arena.empty_spans()) spans.emplace_back(arena.id(), span);
  };
  shards_.first().with([&](const Books& books) { books.for_each_arena(list, only); });
  for (const auto& each : spans) {
    SNUGFIT_TRY(memory_.unreserve_apart(each.second));
    shards_.first().with(
        [&](Books& books) { books.arena(each.first).remove_empty_span(each.second); });
  }
  return {};
}

Status Reclaimer::drop_empty_spans_in_passing(ArenaId arena) {
  const auto vacancies = [&] {
    return shards_.first().with([&](Books& books) { return books.arena(arena).vacancies(); });
  };
  vacancies_after_last_look_ = std::min(vacancies_after_last_look_, vacancies());
  if (vacancies() < 2 * vacancies_after_last_look_ + kFewestNewVacancies || !may_give_back())
    return {};
  SNUGFIT_TRY(drop_empty_spans(arena.group));
  vacancies_after_last_look_ = vacancies();
  return {};
}

Status Reclaimer::park_or_release(std::size_t kept_bytes) {
  poll_everything();
  SNUGFIT_TRY(collect_released(Depth::kWhole));
  std::vector<Idle> idle = find_idle(kEverything, Depth::kWhole);
  const Shares shares = shares_to_release(donors_of(idle), kept_bytes);
  for (std::size_t index = 0; index < idle.size(); ++index) {
    const Idle& each = idle[index];
    if (shares[index] == 0) continue;
    const Range part = last_part(each, shares[index]);
    if (each.is_parked) {
      SNUGFIT_TRY(evict(each, part));
      continue;
    }
    shards_.at(each.shard).change([&](Books& books) {
      if (!each.waits.empty()) return books.defer_idle(each);
      if (const auto claim = books.claim_idle(each, part))
        books.arena(claim->arena).end_as_parked(*claim);
    });
  }
  SNUGFIT_TRY(memory_.release_spares());
  return drop_empty_views();
}

Status Reclaimer::drop_view(Range slot) {
  SNUGFIT_TRY(memory_.unmap_view(slot));
  shards_.owner_of(slot.begin).change([&](Books& books) { books.views().close(slot.begin); });
  addresses_.take_back(slot);
  return {};
}

Waits Reclaimer::drop_views_until(const std::function<bool()>& is_enough, Depth depth) {
  Waits waits;
  if (is_enough() || !may_give_back()) return waits;
  const Poll poll = depth == Depth::kWhole ? Poll(&Timeline::poll) : &Timeline::poll_in_passing;
  for (unsigned index = 0; index < shards_.count(); ++index) {
    Shard& shard = shards_.at(index);
    std::size_t left = shard.with([](Books& books) { return books.views().idle().size(); });
    for (std::size_t busy = 0; left > 0 && !is_enough(); --left) {
      View view = shard.with([](Books& books) { return books.views().idle().front(); });
      if (poll_each(view.last_use, poll) && drop_view(view.slot)) continue;
      shard.with([&](Books& books) { books.views().pass_over(view.slot.begin); });
      if (keep_unfinished(view.last_use))
        waits.insert(waits.end(), view.last_use.begin(), view.last_use.end());
      if (++busy == kBusyViewsToPassOver && depth == Depth::kBounded) break;
    }
  }
  merge_waits(waits);
  return waits;
}

/// Those whose handles have all gone.
Status Reclaimer::drop_empty_views() {
  std::vector<Range> slots;
  shards_.change_each([&](Books& books) {
    for (const View& view : books.views().idle()) {
      if (memory_.aliases().first_in(view.slot) == nullptr) slots.push_back(view.slot);
    }
  });
  for (const Range& slot : slots) SNUGFIT_TRY(drop_view(slot));
  return {};
}

Result<std::size_t> Reclaimer::empty_group(Group group) {
  std::vector<Idle> idle;
  const std::size_t nodes = shards_.first().with(
      [&](Books& books) { return books.find_idle_in(group, extent_at_, idle); });
  bring_up_to_date(idle);
  for (const Idle& each : idle) {
    if (each.waits.empty()) SNUGFIT_TRY(evict(each, each.range));
  }
  SNUGFIT_TRY(drop_empty_spans(group));
  const auto spans =
      shards_.first().change([&](Books& books) { return books.remove_if_empty(group); });
  for (const Range& span : spans.value_or(std::vector<Range>())) addresses_.take_back(span);
  return nodes;
}

Status Reclaimer::collect_released(Depth depth) {
  const std::size_t turns = depth == Depth::kWhole ? released_.size() : kTurnsPerRequest;
  for (std::size_t left = std::min(turns, released_.size()); left > 0; --left) {
    Released next = released_.front();
    if (next.turns_to_skip > 0 && depth == Depth::kBounded) {
      --next.turns_to_skip;
    } else {
      if (!may_give_back()) return {};
      const Result<std::size_t> nodes = empty_group(next.group);
      if (!nodes) return nodes.error();
      next.turns_to_skip = *nodes / kNodesPerTurn;
    }
    if (shards_.first().with([&](Books& books) { return books.has_group(next.group); })) {
      released_.push_back(next);
    }
    released_.pop_front();
  }
  return {};
}

void Reclaimer::poll_everything(Poll poll) {
  Waits waits;
  shards_.change_each([&](Books& books) {
    books.change_arenas([&](Arena& arena) {
      arena.add_work_to_poll(waits, nullptr, Depth::kWhole);
      arena.add_work_of_dead_streams(waits);
    });
  });
  poll_each(std::move(waits), poll);
  shards_.change_each(
      [](Books& books) { books.change_arenas([](Arena& arena) { arena.settle(Depth::kWhole); }); });
}

}  // namespace snugfit::detail
