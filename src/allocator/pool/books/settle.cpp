// What an arena does as queued work finishes and streams die.
#include <set>

#include "allocator/pool/books/arena.hpp"

namespace snugfit::detail {
namespace {

bool has_ended(const Timeline& timeline) { return timeline.is_retired() || timeline.is_graph(); }

}  // namespace

void Arena::defer(NodeId first, Range range) {
  if (group_.is_graph) return;
  for (NodeId id = first; id != kNoNode && nodes_[id].offset < range.end; id = nodes_[id].after) {
    if (!is_idle(id)) continue;
    if (is_deferred(id)) {
      deferral_of(id).home = &ready_;  // Or it would settle beside its stream's later frees.
      continue;
    }
    Lane& lane = nodes_.lane_of(id);
    if (!lane.timeline) continue;
    add_deferral({id, {{lane.timeline, nodes_[id].stamp}}, &ready_});
    nodes_.take(lane.set, id);
    give(deferred_, id, 0);
  }
}

void Arena::add_work_to_poll(Waits& waits, const Timeline* except, Depth depth) {
  const auto note = [&](const std::shared_ptr<Timeline>& timeline, Stamp stamp) {
    if (timeline.get() != except && !timeline->finished(stamp)) waits.push_back({timeline, stamp});
  };
  auto next = stocked_.begin();
  for (std::size_t seen = 0; seen < lanes_in_view(depth);) {
    const auto lane = next++;
    lane->is_dormant = lane->set.count == 0;
    if (lane->is_dormant) {
      dormant_.splice(dormant_.end(), stocked_, lane);
    } else {
      note(lane->timeline, lane->latest_stamp);
      ++seen;
    }
  }
  auto entry = deferrals_.begin();
  for (std::size_t left = deferrals_in_view(depth); left > 0; --left, ++entry) {
    if (entry->graphs > 0) continue;
    for (const PendingWork& work : entry->waits) note(work.timeline, work.stamp);
  }
}

void Arena::add_work_of_dead_streams(Waits& waits) const {
  for (const Lane& lane : dormant_) {
    if (lane.timeline->is_retired()) waits.push_back({lane.timeline, lane.timeline->now()});
  }
}

void Arena::settle(Depth depth) noexcept {
  // A stream keeps what it freed, for its warm path, unless that would hide it from the others.
  const bool some_are_hidden = depth == Depth::kWhole && stocked_.size() > kLanesInView;
  for (std::size_t left = lanes_in_view(depth); left > 0; --left) {
    Lane& lane = stocked_.front();
    if ((some_are_hidden || has_ended(*lane.timeline)) && !keeps_to_itself(lane) &&
        lane.timeline->finished(lane.latest_stamp)) {
      move_finished(lane, ready_);
    }
    lane.is_dormant = lane.set.count == 0;
    Lanes& lanes = lane.is_dormant ? dormant_ : stocked_;
    lanes.splice(lanes.end(), stocked_, stocked_.begin());
  }
  std::size_t misses = deferrals_in_view(depth);
  for (std::size_t left = deferrals_.size(); left > 0 && misses > 0; --left) {
    if (try_settle(deferrals_.front().block, *deferrals_.front().home)) continue;
    deferrals_.splice(deferrals_.end(), deferrals_, deferrals_.begin());
    --misses;
  }
}

bool Arena::try_settle(NodeId id, Lane& home) noexcept {
  Stamp own = 0;
  const bool only_own_work_is_left = all_work(id, [&](Timeline& timeline, Stamp stamp) {
    own = stamp;
    return &timeline == home.timeline.get() && !timeline.is_open(stamp);
  });
  if (!only_own_work_is_left) {
    if (is_idle(id)) nodes_.queue(id);  // A graph that held it may have died.
    return false;
  }
  drop_deferral(id);
  nodes_.take(deferred_.set, id);
  give(home, id, own);
  return true;
}

void Arena::add_deferral(const Deferral& deferral) {
  Deferrals added{deferral};
  deferrals_by_block_.emplace(deferral.block, added.begin());
  deferrals_.splice(deferrals_.end(), added);
}

void Arena::drop_deferral(NodeId id) noexcept {
  if (!is_deferred(id)) return;
  Deferrals& litter = nodes_.litter().deferrals;
  litter.splice(litter.end(), deferrals_, deferrals_by_block_.extract(id).mapped());
}

void Arena::remove_spent_lanes() {
  std::set<const Lane*> in_use;
  for_each_node([&](NodeId id) {
    // A stream that has died and finished has no more to do with its live blocks.
    Timeline* const own = nodes_.lane_of(id).timeline.get();
    if (is_live(nodes_[id]) && own != nullptr && own->is_retired() && !own->is_whole_device() &&
        own->finished(own->now())) {
      nodes_[id].owner = ready_.set.id | Node::kTaken;
    }
    in_use.insert(&nodes_.lane_of(id));
  });
  for (const Deferral& deferral : deferrals_) in_use.insert(deferral.home);
  last_lane_ = &ready_;
  Lanes& litter = nodes_.litter().lanes;
  std::erase_if(lanes_by_slot_, [&](const auto& entry) {
    const Lanes::iterator lane = entry.second;
    const bool may_return = !lane->timeline->is_bare() && !has_ended(*lane->timeline);
    if (may_return || in_use.contains(&*lane)) return false;
    if (only_lane_in_use_ == &*lane) only_lane_in_use_ = nullptr;
    nodes_.withdraw(*lane);
    litter.splice(litter.end(), lane->is_dormant ? dormant_ : stocked_, lane);
    return true;
  });
}

}  // namespace snugfit::detail
