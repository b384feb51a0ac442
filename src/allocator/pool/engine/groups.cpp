#include "allocator/pool/engine/groups.hpp"

namespace snugfit::detail {
namespace {

// Process-wide, so that one pool never takes another's group for its own.
std::atomic<std::uint64_t> last_group{0};

template <typename List>
auto capture_into(List& captures, Group graph) {
  return std::find_if(captures.begin(), captures.end(),
                      [&](const Capture& capture) { return capture.graph == graph; });
}

bool has_live_blocks(const Books& books, Group group) {
  bool found = false;
  const auto search = [&](const Arena& arena) {
    arena.for_each_node([&](NodeId id) { found |= is_live(arena.nodes()[id]); });
  };
  books.for_each_arena(search, group);
  return found;
}

}  // namespace

Group Groups::create() {
  const Group group{++last_group};
  shards_.first().with([&](Books& books) { books.add_group(group); });
  return group;
}

Status Groups::release(Group group, const PendingWork& last_use) {
  const Result<GroupState> state = state_of(group);
  if (!state) return state.error();
  if (const CaptureList on = captures(); capture_into(*on, group) != on->end()) {
    return Error(ErrorCode::kCapturing, "end the graph's capture before releasing it");
  }
  if (state->is_asleep &&
      shards_.first().with([&](const Books& books) { return has_live_blocks(books, group); })) {
    return Error(ErrorCode::kFailedPrecondition,
                 "the group is asleep with live blocks; wake it or free them before releasing it");
  }
  // What can fail comes first, and only adds waits.
  if (last_use.timeline) {
    shards_.change_each([&](Books& books) { books.add_wait_to_kept(group, last_use); });
  }
  reclaimer_.add_released(group);
  shards_.change_each([&](Books& books) { books.stop_keeping(group); });
  set_state(group, {.is_asleep = state->is_asleep, .is_released = true, .last_replay = last_use});
  // The group is gone either way; a later slow request collects what is left.
  (void)catching([&] { return reclaimer_.collect_released(Depth::kBounded); });
  return {};
}

/// Nothing may be unmapped during a capture, so idle memory goes back before one, unless the room
/// that is left would hold it several times over.
Status Groups::make_room_for_a_graph() {
  const Result<std::size_t> free = memory_.device().free_bytes();
  const std::size_t room =
      std::min(memory_.budget().available_bytes(), free ? *free : kMaxRequestBytes);
  const bool is_short =
      memory_.held_bytes() + memory_.sleeping_bytes() >= shards_.totals().bytes + room / 4;
  if (is_short) SNUGFIT_TRY(reclaimer_.give_back(kMaxRequestBytes, Depth::kWhole));
  return {};
}

Status Groups::begin_capture(Group graph, const std::shared_ptr<Timeline>& stream) {
  const Result<GroupState> state = state_of(graph);
  if (!state) return state.error();
  const CaptureList old = captures();
  for (const Capture& capture : *old) {
    if (!capture.has_stream(stream.get())) continue;
    if (capture.graph == graph) return {};
    return Error(ErrorCode::kFailedPrecondition, "the stream is capturing another graph");
  }
  if (state->is_asleep) {
    return Error(ErrorCode::kFailedPrecondition, "wake the group before capturing into it");
  }
  const auto changed = std::make_shared<std::vector<Capture>>(*old);
  auto capture = capture_into(*changed, graph);
  const bool is_first = capture == changed->end();
  if (is_first) {
    SNUGFIT_TRY(make_room_for_a_graph());
    capture = changed->insert(capture, {.graph = graph});
  }
  capture->streams.push_back(stream);
  SNUGFIT_TRY(stream->begin_capture());
  if (is_first) begin_announced_capture(memory_.device());
  set_state(graph, {.is_graph = true});
  shards_.change_each([&](Books& books) {
    if (is_first) capture->last_older_ids[books.index()] = books.live().last_id();
    books.set_captures(changed);
  });
  return {};
}

Status Groups::end_capture(Group graph) {
  SNUGFIT_TRY(state_of(graph));
  const CaptureList old = captures();
  const auto capture = capture_into(*old, graph);
  if (capture == old->end()) {
    return Error(ErrorCode::kFailedPrecondition, "the group has no capture to end");
  }
  const auto changed = std::make_shared<std::vector<Capture>>(*old);
  changed->erase(capture_into(*changed, graph));
  shards_.change_each([&](Books& books) { books.set_captures(changed); });
  finish(*capture);
  return {};
}

Status Groups::keep_in_place(Group group, bool kept) {
  const Result<GroupState> state = state_of(group);
  if (!state) return state.error();
  if (state->is_asleep) return Error(ErrorCode::kFailedPrecondition, "wake the group first");
  if (!kept) {
    if (const CaptureList on = captures(); capture_into(*on, group) != on->end())
      return Error(ErrorCode::kCapturing, "end the graph's capture first");
    shards_.change_each([&](Books& books) { books.stop_keeping(group); });
  }
  set_state(group, {.is_graph = kept});
  return {};
}

void Groups::finish(const Capture& capture) noexcept {
  for (const auto& stream : capture.streams) stream->end_capture();
  end_announced_capture(memory_.device());
}

void Groups::end_all_captures() noexcept {
  const CaptureList on = captures();
  for (const Capture& capture : *on) finish(capture);
}

Waits Groups::queued_work(std::optional<Group> group, bool& is_complete) const {
  Waits waits;
  Waits users;
  shards_.read_each([&](const Books& books) {
    const auto add = [&](const Arena& arena) {
      arena.add_queued_work(waits, users);
      arena.for_each_node([&](NodeId id) {
        if (!is_live(books.nodes()[id])) return;
        for (PendingWork& user : books.live().users_of(books.nodes(), id))
          users.push_back(std::move(user));
      });
    };
    books.for_each_arena(add, group);
  });
  if (Timeline* unnamed = streams_.unnamed()) users.push_back({unnamed->shared_from_this()});
  for (const PendingWork& user : users) {
    Waits so_far;
    is_complete &= StreamTracker::add_work_so_far(so_far, user);
    waits.insert(waits.end(), so_far.begin(), so_far.end());
  }
  // A graph was most likely launched on the stream that captured it.
  for (PendingWork& work : waits) {
    if (!work.timeline->is_graph()) continue;
    const std::shared_ptr<Timeline> origin = work.timeline->origin();
    work = {origin, work.poll() ? 0 : origin->now()};
  }
  merge_waits(waits);
  return waits;
}

}  // namespace snugfit::detail
