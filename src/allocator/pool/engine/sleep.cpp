// A sleeping group keeps its blocks in the books, so that they can still be freed.
#include "allocator/pool/engine/groups.hpp"
#include "core/caller.hpp"

namespace snugfit::detail {
namespace {

Error has_shareable_blocks_error() {
  return Error(ErrorCode::kFailedPrecondition,
               "the group has shareable blocks, which can never be remapped");
}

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

std::vector<Range> Groups::spans_of(Group group) const {
  std::vector<Range> spans;
  const auto add = [&](const Arena& arena) {
    for (const Range& span : arena.spans()) spans.push_back(span);
  };
  shards_.first().with([&](const Books& books) { books.for_each_arena(add, group); });
  return spans;
}

/// Only a graph's keeps the regions of freed blocks.
bool Groups::keeps_a_region(Group group, const GroupState& state) const {
  bool found = false;
  const auto note = [&](Range range) { found |= memory_.is_region(range.begin); };
  if (state.is_graph) std::ranges::for_each(spans_of(group), note);
  shards_.first().with([&](const Books& books) { books.for_each_live_in(group, std::ref(note)); });
  return found;
}

Result<Waits> Groups::work_before_sleep(Group group) {
  const Result<GroupState> state = state_for_sleep(group);
  if (!state) return state.error();
  if (state->is_asleep) return Waits();
  if (keeps_a_region(group, *state)) return has_shareable_blocks_error();
  bool is_complete = true;
  Waits waits = queued_work(group, is_complete);
  if (is_complete) return waits;
  return Error(ErrorCode::kFailedPrecondition,
               "the group has a block that was allocated on a bare handle, which device " +
                   memory_.device().info().name +
                   " can wait for only after record_use has named it");
}

/// From now on they are freed under the engine's lock, which guards the counts.
void Groups::count_blocks_in_copies(Group group) noexcept {
  shards_.first().with([&](Books& books) {
    books.for_each_live_in(group, [this](Range block) { memory_.count_in_copies(block, 1); });
  });
}

Status Groups::sleep(Group group, SleepMode mode) {
  const Result<GroupState> state = state_for_sleep(group);
  if (!state) return state.error();
  const std::vector<Range> spans = spans_of(group);
  set_state(group, {.is_graph = state->is_graph, .is_asleep = true});
  Status status = catching([&]() -> Status {
    if (!state->is_graph) SNUGFIT_TRY(reclaimer_.empty_group(group));
    const auto is_region = [&](Range span) { return memory_.is_region(span.begin); };
    if (std::ranges::any_of(spans_of(group), is_region)) return has_shareable_blocks_error();
    return memory_.sleep(spans, mode == SleepMode::kKeepContents);
  });
  if (!status && !state->is_asleep) {
    const Caller uninterrupted;
    // The handles that were unmapped are still at hand. If even this fails, the group stays asleep.
    if (is<Served>(catching([&] { return memory_.wake(spans, group); })))
      set_state(group, {.is_graph = state->is_graph});
  }
  if (!state->is_asleep && !state->is_graph) count_blocks_in_copies(group);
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
  for (int round = 0; round < kMostRounds; ++round) {
    if (*bytes > room.bytes()) {
      // The memory of a graph that has died shows only after a poll.
      if (round > 0) reclaimer_.poll_everything();
      const auto outcome = reclaimer_.make_room(*bytes - room.bytes(), Depth::kWhole, true);
      if (outcome && (round > 0 || !is<Refused>(*outcome))) return room.blame(*outcome);
    }
    if (*bytes > room.bytes()) continue;
    Outcome grant = memory_.wake(spans_of(group), group);
    if (is<Served>(grant)) set_state(group, {.is_graph = state->is_graph});
    if (!is<Refused>(grant) || (is_drivers_refusal(grant) && !room.note_refusal())) return grant;
  }
  return room.blame(Refused{});
}

}  // namespace snugfit::detail
