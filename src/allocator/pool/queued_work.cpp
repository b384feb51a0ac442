#include "allocator/pool/queued_work.hpp"

#include "allocator/pool/free.hpp"

namespace snugfit::detail {

QueuedWork work_in(const PoolState& pool, const std::function<bool(const Arena&)>& wanted) {
  QueuedWork queued;
  Waits& waits = queued.waits;
  Waits users;
  const auto append = [](Waits& to, const Waits& more) {
    to.insert(to.end(), more.begin(), more.end());
  };
  pool.for_each_arena([&](const Arena& arena) {
    if (!wanted(arena)) return;
    const Shard& shard = *arena.shard;
    for (const Lane* lane : arena.lanes) {
      if (!lane->timeline) continue;
      // Replays of an announced graph use freed blocks, and are most likely on its own stream.
      const bool up_to_now = !lane->timeline->is_bare() && !lane->timeline->is_graph();
      (up_to_now ? users : waits).push_back({lane->timeline, lane->latest_stamp});
    }
    shard.for_each_node(arena, [&](NodeId id) {
      const Node& node = shard.blocks[id];
      if (node.is_free()) return;
      if (node.state == kDeferred) append(waits, arena.deferred.at(id));
      if (node.state == kKept) append(waits, shard.kept.at(id).waits);
      if (is_live(node)) append(users, users_of(shard, id));
    });
    if (arena.last_replay.timeline) waits.push_back(arena.last_replay);
  });
  if (Timeline* unnamed = pool.streams.unnamed()) users.push_back({unnamed->shared_from_this()});
  for (const PendingWork& user : users) {
    Waits so_far;
    queued.is_complete &= StreamTracker::add_work_so_far(so_far, user);
    append(waits, so_far);
  }
  // A graph was most likely launched on the stream that captured it.
  for (PendingWork& work : waits) {
    if (!work.timeline->is_graph()) continue;
    const std::shared_ptr<Timeline> origin = work.timeline->origin();
    work = {origin, work.poll() ? 0 : origin->now()};
  }
  merge_waits(waits);
  return queued;
}

}  // namespace snugfit::detail
