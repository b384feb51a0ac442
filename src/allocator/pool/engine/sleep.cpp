// A sleeping group keeps its blocks in the books, so that they can still be freed.
#include "allocator/pool/engine/groups.hpp"

namespace snugfit::detail {
namespace {

// Each round but the last has made room, which another allocator may yet take.
constexpr int kMostWakingRounds = 8;

}  // namespace

Result<GroupState> Groups::state_for_sleep(Group group) const {
  Result<GroupState> state = state_of(group);
  if (!state) return state;
  if (!memory_.geometry().is_paged()) {
    return Error(ErrorCode::kUnsupported, "sleep needs a pool that maps pages, not regions");
  }
  if (!reclaimer_.may_give_back()) {
    return Error(ErrorCode::kCapturing, "a group cannot sleep or wake during a graph capture");
  }
  return state;
}

void Groups::set_asleep(Group group, GroupState& state, bool asleep) noexcept {
  if (std::exchange(state.is_asleep, asleep) == asleep) return;
  asleep ? ++sleepers_ : --sleepers_;
  set_state(group, state);
}

std::vector<Range> Groups::spans_of(Group group) const {
  std::vector<Range> spans;
  const auto add = [&](const Arena& arena) {
    for (const Range& span : arena.spans()) spans.push_back(span);
  };
  shards_.first().with([&](const Books& books) { books.for_each_arena(add, group); });
  return spans;
}

Result<Waits> Groups::work_before_sleep(Group group) {
  const Result<GroupState> state = state_for_sleep(group);
  if (!state) return state.error();
  if (state->is_asleep) return Waits();
  bool is_complete = true;
  Waits waits = queued_work(group, is_complete);
  if (is_complete) return waits;
  return Error(ErrorCode::kFailedPrecondition,
               "the group has a block that was allocated on a bare handle, which device " +
                   memory_.device().info().name +
                   " can wait for only after record_use has named it");
}

Status Groups::sleep(Group group, SleepMode mode) {
  Result<GroupState> state = state_for_sleep(group);
  if (!state) return state.error();
  const std::vector<Range> spans_before = spans_of(group);
  const bool was_asleep = state->is_asleep;
  set_asleep(group, *state, true);
  Status status = catching([&]() -> Status {
    if (!state->is_graph) SNUGFIT_TRY(reclaimer_.empty_group(group));
    const std::vector<Range> spans = spans_of(group);
    const auto is_region = [&](Range span) {
      return !memory_.geometry().reserved.contains(span.begin);
    };
    if (std::any_of(spans.begin(), spans.end(), is_region)) {
      return Error(ErrorCode::kFailedPrecondition,
                   "the group has shareable blocks, which can never be remapped");
    }
    return memory_.sleep(spans, mode == SleepMode::kKeepContents);
  });
  if (!status && !was_asleep) {
    // The handles that were unmapped are still at hand. If even this fails, the group stays asleep.
    const Result<Grant> woken = catching([&] { return memory_.wake(spans_before, group); });
    if (woken && *woken == Grant::kGranted) set_asleep(group, *state, false);
  }
  // A handle that the driver will not release stays a spare, for the next trim.
  (void)memory_.release_spares();
  return status;
}

Result<std::size_t> Groups::bytes_to_wake(Group group) {
  const Result<GroupState> state = state_for_sleep(group);
  if (!state) return state.error();
  if (state->is_asleep && !state->is_graph) SNUGFIT_TRY(reclaimer_.empty_group(group));
  return memory_.sleeping_bytes(spans_of(group));
}

Outcome Groups::wake(Group group) {
  const Result<std::size_t> bytes = bytes_to_wake(group);
  if (!bytes) return bytes.error();
  Result<GroupState> state = state_of(group);
  if (!state) return state.error();
  Room room(memory_);
  for (int round = 0; round < kMostWakingRounds; ++round) {
    if (*bytes > room.bytes()) {
      if (round > 0) reclaimer_.poll_everything();
      const auto outcome = reclaimer_.make_room(*bytes - room.bytes(), Depth::kWhole, true);
      if (outcome && (round > 0 || !std::holds_alternative<Refused>(*outcome)))
        return room.blame(*outcome);
      if (*bytes > room.bytes()) continue;
    }
    const Result<Grant> grant = memory_.wake(spans_of(group), group);
    if (!grant) return grant.error();
    if (*grant == Grant::kGranted) {
      set_asleep(group, *state, false);
      return Served{};
    }
    if (*grant == Grant::kDriverRefused && !room.note_refusal()) break;
  }
  return room.blame(Refused{});
}

}  // namespace snugfit::detail
