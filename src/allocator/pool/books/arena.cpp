#include "allocator/pool/books/arena.hpp"

namespace snugfit::detail {

Arena::Arena(Nodes& nodes, const Geometry& geometry, ArenaId id, const GroupState& group)
    : nodes_(nodes), geometry_(geometry), id_(id), group_(group) {
  nodes_.reserve_lanes(4);
  for (Lane* lane : {&ready_, &parked_, &deferred_, &gaps_}) {
    lane->arena = this;
    nodes_.enrol(*lane);
  }
  deferred_.set.merges = false;
}

Arena::~Arena() {
  for (const auto& entry : spans_) nodes_.erase_chain(entry.second.wall);
  for (const Lane* lane : {&ready_, &parked_, &deferred_, &gaps_}) nodes_.withdraw(*lane);
  for (Lanes* lanes : {&stocked_, &dormant_}) {
    for (const Lane& lane : *lanes) nodes_.withdraw(lane);
    nodes_.litter().lanes.splice(nodes_.litter().lanes.end(), *lanes);
  }
}

Lane& Arena::lane_for(Timeline* timeline) {
  if (timeline == nullptr) return ready_;
  if (last_lane_->timeline.get() == timeline) return *last_lane_;
  if (const auto found = lanes_by_slot_.find(timeline->slot()); found != lanes_by_slot_.end()) {
    return *(last_lane_ = &*found->second);
  }
  nodes_.reserve_lanes(1);
  Lanes added(1);
  lanes_by_slot_.emplace(timeline->slot(), added.begin());
  Lane& lane = added.front();
  dormant_.splice(dormant_.end(), added);
  nodes_.enrol(lane);
  lane.arena = this;
  lane.is_dormant = true;
  lane.timeline = timeline->shared_from_this();
  lane.clock = &timeline->clock();
  lane.needs_its_stream_named = timeline->is_bare() || timeline->is_graph();
  lane.set.growing_end = ready_.set.growing_end;
  return lane;
}

void Arena::note_free(Lane& lane, NodeId id) noexcept {
  nodes_.queue(id);
  if (!std::exchange(lane.is_dormant, false)) return;
  stocked_.splice(stocked_.begin(), dormant_, lanes_by_slot_.find(lane.timeline->slot())->second);
}

void Arena::give(Lane& lane, NodeId id, Stamp stamp) noexcept {
  if (&lane == &deferred_) {
    nodes_.give_apart(lane.set, id);
    nodes_.queue(id);
  } else if (&lane == &gaps_) {
    id = nodes_.give(lane.set, id, 0);
    if (id == top_) refile(nodes_[id].before);
  } else {
    lane.latest_stamp = std::max(lane.latest_stamp, stamp);
    give(nodes_, lane, id, stamp);
  }
}

/// A block's bin depends on whether the top follows it, which may just have changed.
void Arena::refile(NodeId id) noexcept {
  if (!nodes_[id].is_free() || is_gap(id)) return;
  Lane& lane = nodes_.lane_of(id);
  nodes_.take(lane.set, id);
  give(lane, id, nodes_[id].stamp);
}

/// Takes the part of a free node that lies in `range`. What lies beyond keeps the node's id. Needs
/// two spare nodes, and a deferred node must lie wholly within the range.
NodeId Arena::carve(NodeId id, Range range) noexcept {
  if (id == top_ && range.end >= nodes_[id].end()) set_top(kNoNode);
  Lane& lane = nodes_.lane_of(id);
  const Node whole = nodes_[id];
  nodes_.take(lane.set, id);
  if (range.begin > whole.offset)
    give(lane, nodes_.split(id, range.begin - whole.offset), whole.stamp);
  if (range.end >= whole.end()) return id;
  const NodeId inside = nodes_.split(id, range.end - nodes_[id].offset);
  give(lane, id, whole.stamp);
  if (id == top_) refile(whole.before);
  return inside;
}

void Arena::move_finished(Lane& from, Lane& to) noexcept {
  // Safe while it walks: a node merges only with those of `to`, so the rest of the list stays.
  for (unsigned bin = from.set.bins.next_from(0); bin != Bins::kNone;
       bin = from.set.bins.next_from(bin + 1)) {
    for (NodeId next = from.set.bins.head(bin); next != kNoNode;) {
      const NodeId id = std::exchange(next, nodes_[next].next);
      if (!is_finished(id)) continue;
      nodes_.take(from.set, id);
      give(to, id, 0);
    }
  }
}

Lane& Arena::lane_for_new_memory(Lane& own) noexcept {
  if (uses_several_lanes_) return ready_;
  if (only_lane_in_use_ == &own) return own;
  // What a graph's lane takes merges with its frees, and is lost for as long as the graph lives.
  if (only_lane_in_use_ == nullptr && !(own.timeline && own.timeline->is_graph())) {
    if (&own != &ready_) move_finished(ready_, own);
    return *(only_lane_in_use_ = &own);
  }
  uses_several_lanes_ = true;
  Lane* const first = std::exchange(only_lane_in_use_, nullptr);
  if (first != nullptr && first != &ready_ && !keeps_to_itself(*first))
    move_finished(*first, ready_);
  return ready_;
}

NodeId Arena::take_from(Lane& lane, const Request& request) {
  if (id_.kind == ArenaKind::kShareable) return kNoNode;
  nodes_.reserve(2);
  const auto block_in = [&](NodeId id) {
    const Address begin = align_up(nodes_[id].offset, request.alignment);
    return Range{begin, begin + request.size};
  };
  NodeId id = nodes_.find(lane.set, request.size);
  if (id != kNoNode && block_in(id).end > nodes_[id].end()) {
    id = nodes_.find(lane.set, request.size + request.slack());
  }
  return id != kNoNode ? carve(id, block_in(id)) : kNoNode;
}

void Arena::prepare_free(NodeId id, const Waits& waits, unsigned graphs) {
  Timeline* const timeline = waits.empty() ? nullptr : waits[0].timeline.get();
  // An open stamp may last, and would hold back all that the block merged with.
  if (graphs > 0 || waits.size() > 1 ||
      (timeline != nullptr && timeline->is_open(waits[0].stamp))) {
    add_deferral({id, waits, &nodes_.lane_of(id), graphs});
  } else {
    lane_for(timeline);
  }
}

void Arena::cancel_free(NodeId id) noexcept {
  // The caller still holds the timelines, so none dies here.
  if (const auto entry = deferrals_by_block_.extract(id)) deferrals_.erase(entry.mapped());
}

bool Arena::free(NodeId id, const Waits& waits) noexcept {
  if (deferrals_by_block_.contains(id)) {
    if (deferral_of(id).graphs > 0) {
      nodes_[id].state = kKeptForGraph;
    } else {
      give(deferred_, id, 0);
    }
    return false;
  }
  waits.empty() ? give(ready_, id, 0) : give(lane_for(waits[0].timeline.get()), id, waits[0].stamp);
  return true;
}

void Arena::free_as_gap(NodeId id) noexcept {
  backed_bytes_ -= nodes_[id].size;
  give(gaps_, id, 0);
}

void Arena::add_wait_to_kept(NodeId id, const PendingWork& work) {
  add_wait(deferral_of(id).waits, *work.timeline, work.stamp);
}

void Arena::stop_keeping(NodeId id) noexcept {
  if (--deferral_of(id).graphs == 0) give(deferred_, id, 0);
}

void Arena::add_queued_work(Waits& waits, Waits& users) const {
  for (const auto& [slot, lane] : lanes_by_slot_) {
    // Replays of an announced graph use freed blocks, and are most likely on its own stream.
    const bool up_to_now = !lane->timeline->is_bare() && !lane->timeline->is_graph();
    (up_to_now ? users : waits).push_back({lane->timeline, lane->latest_stamp});
  }
  for (const Deferral& deferral : deferrals_) {
    waits.insert(waits.end(), deferral.waits.begin(), deferral.waits.end());
  }
  if (group_.last_replay.timeline) waits.push_back(group_.last_replay);
}

std::size_t Arena::largest_free_block() const noexcept {
  std::size_t largest =
      std::max({nodes_.largest(ready_.set), nodes_.largest(parked_.set), hidden_bytes_});
  for (const Lane& lane : stocked_) largest = std::max(largest, nodes_.largest(lane.set));
  return largest;
}

std::size_t Arena::a_large_free_block() const noexcept {
  std::size_t largest = hidden_bytes_;
  const auto look = [&](const Lane& lane) {
    for (const unsigned bin : {lane.set.bins.last_before(Bins::kLast), Bins::kLast}) {
      const NodeId id = lane.set.bins.head(bin);
      const auto can_wait = [](Timeline& work, Stamp stamp) {
        return work.can_be_waited_for(stamp);
      };
      if (all_work(id, can_wait)) largest = std::max<std::size_t>(largest, nodes_[id].size);
    }
  };
  look(ready_);
  look(parked_);
  auto lane = stocked_.begin();
  for (std::size_t left = lanes_in_view(Depth::kBounded); left > 0; --left) look(*lane++);
  return largest;
}

void Arena::add_span(Range range, Timeline* stream) {
  Lane& lane = lane_for(stream);
  reveal_memory();
  nodes_.reserve(2);
  // The request that a region is for must find it, however many others there are.
  Leads lead{{range.size(), kNoNode}};
  SpansBySize vacancy;
  if (id_.kind == ArenaKind::kGrowable) vacancy.emplace(range.size(), range.begin);
  Span& span = spans_[range.begin];
  vacant_.merge(vacancy);
  span = {nodes_.append(kNoNode, range.begin, 0), range.size()};
  span_bytes_ += last_span_bytes_ = range.size();
  const NodeId body = nodes_.append(span.wall, range.begin, range.size());
  if (is_paged()) {
    give(gaps_, body, 0);
    if (id_.kind != ArenaKind::kGrowable) set_top(body);
  } else {
    backed_bytes_ += range.size();
    give(lane_for_new_memory(lane), lead.begin()->second = body, 0);
    leads_[static_cast<std::size_t>(Reuse::kFinished)].swap(lead);
  }
}

/// Each lane chooses the block before the top last, so placement does not depend on how far the
/// arena has grown, and a job that runs again gets the same addresses.
void Arena::set_top(NodeId top) noexcept {
  const NodeId old_top = std::exchange(top_, top);
  const NodeId end = top != kNoNode ? top : FreeSet::kNoGrowingEnd;
  ready_.set.growing_end = parked_.set.growing_end = end;
  for (const auto& [slot, lane] : lanes_by_slot_) lane->set.growing_end = end;
  for (const NodeId id : {old_top, top}) {
    if (id != kNoNode) refile(nodes_[id].before);
  }
}

std::vector<Range> Arena::spans() const {
  std::vector<Range> ranges;
  for (const auto& [begin, span] : spans_) ranges.push_back({begin, begin + span.bytes});
  return ranges;
}

std::size_t Arena::largest_gap() const noexcept {
  return nodes_[gaps_.set.bins.head(gaps_.set.bins.last_before(Bins::kLast))].size;
}

std::optional<Range> Arena::shorten() noexcept {
  if (top_ == kNoNode) return std::nullopt;
  const std::size_t cut = round_down((nodes_[top_].size - hidden_bytes_) / 2, geometry_.page_bytes);
  auto& [begin, span] = *std::prev(spans_.upper_bound(nodes_[top_].offset));
  nodes_.take(gaps_.set, top_);
  nodes_[top_].size -= cut;
  give(gaps_, top_, 0);
  span.bytes -= cut;
  span_bytes_ -= cut;
  return Range{begin, begin + span.bytes};
}

NodeId Arena::node_at(Address address, NodeId near) const noexcept {
  if (const auto next = stitched_.upper_bound(address); next != stitched_.begin()) {
    const NodeId id = std::prev(next)->second.block;
    if (address < nodes_[id].end()) return id;
  }
  const auto after = spans_.upper_bound(address);
  if (after == spans_.begin()) return kNoNode;
  const auto& [begin, span] = *std::prev(after);
  const Range range{begin, begin + span.bytes};
  if (!range.contains(address)) return kNoNode;
  NodeId id = near != kNoNode && range.contains(nodes_[near].offset) ? near : span.wall;
  while (nodes_[id].offset > address) id = nodes_[id].before;
  while (nodes_[id].end() <= address) id = nodes_[id].after;
  return id;
}

}  // namespace snugfit::detail
