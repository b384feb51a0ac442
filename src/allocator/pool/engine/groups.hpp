#pragma once

#include "allocator/pool/engine/reclaimer.hpp"

namespace snugfit::detail {

/// Takes groups through their lives: made, capturing, asleep, awake and released.
class Groups {
 public:
  Groups(Shards& shards, Memory& memory, Reclaimer& reclaimer,
         const StreamTracker& streams) noexcept
      : shards_(shards), memory_(memory), reclaimer_(reclaimer), streams_(streams) {}

  Group create();
  Status release(Group group, const PendingWork& last_use);

  Status begin_capture(Group graph, const std::shared_ptr<Timeline>& stream);
  Status end_capture(Group graph);
  void end_all_captures() noexcept;
  Status keep_in_place(Group group, bool kept);

  // sleep.cpp

  /// The queued work that may use the group's memory, which must finish before it sleeps.
  Result<Waits> work_before_sleep(Group group);
  Status sleep(Group group, SleepMode mode);
  /// What waking has to find. Forgets first the memory that was freed during the sleep.
  Result<std::size_t> bytes_to_wake(Group group);
  Outcome wake(Group group);

  /// All that may be queued on the blocks of one group, or of all, whether live or freed. Graphs
  /// are left out, as nobody can wait for them. `is_complete` is cleared if a live block's stream
  /// is out of the device's reach.
  Waits queued_work(std::optional<Group> group, bool& is_complete) const;

 private:
  Result<GroupState> state_of(Group group) const {
    return shards_.first().with([&](const Books& books) { return books.group_state(group); });
  }
  Result<GroupState> state_for_sleep(Group group) const;
  bool keeps_a_region(Group group, const GroupState& state) const;
  void set_state(Group group, const GroupState& state) noexcept {
    shards_.first().with([&](Books& books) { books.set_group_state(group, state); });
  }
  CaptureList captures() const {
    return shards_.first().with([](const Books& books) { return books.captures(); });
  }
  Status make_room_for_a_graph();
  void count_blocks_in_copies(Group group) noexcept;
  void finish(const Capture& capture) noexcept;
  std::vector<Range> spans_of(Group group) const;

  Shards& shards_;
  Memory& memory_;
  Reclaimer& reclaimer_;
  const StreamTracker& streams_;
};

}  // namespace snugfit::detail
