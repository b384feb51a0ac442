// The searches of an arena that cross lanes.
#include "allocator/pool/books/arena.hpp"

namespace snugfit::detail {

/// Walks outwards from a few blocks of each lane in view: those that fit best, and the largest
/// that do not, since a long run is likeliest around them.
class Arena::Surveyor {
 public:
  Surveyor(Arena& arena, const Request& request, Reuse reuse, Survey& survey)
      : arena_(arena), nodes_(arena.nodes_), request_(request), reuse_(reuse), survey_(survey) {}

  void bounded() {
    if ((!request_.shareable && list_single_blocks()) || follow_a_lead()) return;
    steps_each_way_ = kBlocksInView + request_.extra_reads();
    steps_left_ = kBlocksInView * steps_each_way_;
    seed(arena_.top_);
    for_each_lane([&](const Lane& lane) {
      seed_upwards(lane, request_.size);
      if (request_.slack() > 0) seed_upwards(lane, request_.size + request_.slack());
    });
    for_each_lane([&](const Lane& lane) {
      std::size_t left = 4 * kBlocksInView;
      nodes_.any_before(lane.set, Bins::of(request_.size),
                        [&](NodeId id) { return !seed(id) || --left == 0; });
    });
  }

  void whole() {
    leads_.clear();
    for_each_lane(
        [&](const Lane& lane) {
          nodes_.any_from(lane.set, 0, [&](NodeId id) {
            if (!is_usable(nodes_[id].before) && is_usable(id)) walk(id);
            return false;
          });
        },
        Depth::kWhole);
    // Each stretch of a run that has memory throughout is a lead.
    const std::vector<Piece>& pieces = survey_.pieces;
    for (std::size_t first = 0, end = 1; first < pieces.size(); first = end++) {
      if (pieces[first].is_gap) continue;
      while (end < pieces.size() && !pieces[end].is_gap && !pieces[end].starts_run) ++end;
      add_lead(pieces[end - 1].range.end - pieces[first].range.begin, survey_.nodes[first]);
    }
  }

  /// A block of under half a page holds little of any handle, so it counts only beside a larger.
  void largest(Depth depth) {
    const unsigned lowest_bin =
        Bins::of(std::max(arena_.geometry_.largest_small_block(), kMinAlignment));
    const auto add = [&](NodeId id, NodeId Node::*next) {
      for (std::size_t left = kBlocksInView; left > 0 && has_memory(id); --left) {
        survey_.nodes.push_back(id);
        id = nodes_[id].*next;
      }
    };
    const auto search = [&](const Lane& lane) {
      if (&lane == &arena_.gaps_) return;
      std::size_t left =
          depth == Depth::kWhole ? lane.set.count : kHolesInView + request_.extra_reads();
      nodes_.any_before(lane.set, Bins::kNone, [&](NodeId id) {
        if (nodes_[id].bin < lowest_bin) return true;
        add(id, &Node::after);
        if (has_memory(id)) add(nodes_[id].before, &Node::before);
        return --left == 0;
      });
    };
    for_each_lane(search, depth);
  }

 private:
  static constexpr std::size_t kHolesInView = 32;

  template <typename Visit>
  void for_each_lane(Visit visit, Depth depth = Depth::kBounded) const {
    const auto own = request_.timeline != nullptr
                         ? arena_.lanes_by_slot_.find(request_.timeline->slot())
                         : arena_.lanes_by_slot_.end();
    if (own != arena_.lanes_by_slot_.end()) visit(*own->second);
    visit(arena_.ready_);
    auto lane = arena_.stocked_.begin();
    for (std::size_t left = arena_.lanes_in_view(depth); left > 0; --left, ++lane) {
      if (lane->timeline.get() != request_.timeline) visit(*lane);
    }
    for (const Lane* other : {&arena_.parked_, &arena_.gaps_, &arena_.deferred_}) visit(*other);
  }

  /// Most requests end here, with no walk. The block before the top is left for last.
  bool list_single_blocks() {
    for_each_lane([&](const Lane& lane) {
      const NodeId id = nodes_.find(lane.set, request_.size + request_.slack());
      if (nodes_[id].bin != Bins::kLast && !arena_.is_gap(id) && is_usable(id)) list(id, true);
    });
    return !survey_.pieces.empty();
  }

  void add_lead(std::size_t bytes, NodeId first) {
    if (bytes >= request_.size) leads_.emplace(bytes, first);
  }

  /// Each lead is followed once, so the search that left it has paid for that.
  bool follow_a_lead() {
    const std::size_t needed = request_.size + (request_.shareable ? 0 : request_.slack());
    for (auto lead = leads_.lower_bound(needed); lead != leads_.end();) {
      const auto [bytes, first] = *lead;
      lead = leads_.erase(lead);
      if (!nodes_[first].is_free() || nodes_.lane_of(first).arena != &arena_) continue;
      const Address end = nodes_[first].offset + needed;
      NodeId last = first;
      while (has_memory(last) && nodes_[last].end() < end) last = nodes_[last].after;
      if (!has_memory(last) || !list_run(first, last)) continue;
      add_lead(bytes - needed, nodes_[last].end() > end ? last : nodes_[last].after);
      return true;
    }
    return false;
  }

  void list(NodeId id, bool starts_run) {
    survey_.pieces.push_back(
        {{nodes_[id].offset, nodes_[id].end()}, arena_.is_gap(id), starts_run});
    survey_.nodes.push_back(id);
  }

  void seed_upwards(const Lane& lane, std::size_t size) {
    std::size_t left = kBlocksInView;
    const auto visit = [&](NodeId id) { return !seed(id) || --left == 0; };
    // Its own bin may be full of blocks that are just too small.
    if (nodes_.any_from(lane.set, Bins::of(size), visit)) {
      seed(lane.set.bins.head(lane.set.bins.next_from(Bins::of(size) + 1)));
    }
  }

  /// False once the steps have run out.
  bool seed(NodeId id) {
    const Node& node = nodes_[id];
    const bool is_alone = !nodes_[node.before].is_free() && !nodes_[node.after].is_free();
    if (is_alone && node.size < request_.size) return true;
    const auto holds_it = [&](const Range& run) { return run.contains(node.offset); };
    if (std::any_of(survey_.runs.begin(), survey_.runs.end(), holds_it) || !is_usable(id))
      return true;
    survey_.runs.push_back(walk(id));
    return steps_left_ > 0;
  }

  bool is_usable(NodeId id) const { return arena_.is_usable(id, request_, reuse_); }

  bool has_memory(NodeId id) const { return !arena_.is_gap(id) && is_usable(id); }

  NodeId farthest(NodeId id, NodeId Node::*next) {
    for (std::size_t steps = steps_each_way_; steps > 0 && steps_left_ > 0;
         --steps, --steps_left_) {
      if (!is_usable(nodes_[id].*next)) break;
      id = nodes_[id].*next;
    }
    return id;
  }

  Range walk(NodeId seed) {
    const NodeId first = farthest(seed, &Node::before);
    const NodeId last = farthest(seed, &Node::after);
    list_run(first, last);
    return {nodes_[first].offset, nodes_[last].end()};
  }

  bool list_run(NodeId first, NodeId last) {
    const std::size_t bytes = nodes_[last].end() - nodes_[first].offset;
    // A shareable block has a whole region, and leaves none of it to spare.
    const bool is_its_region = nodes_[nodes_[first].before].size == 0 &&
                               nodes_[last].after == kNoNode &&
                               bytes <= request_.size + request_.alignment;
    if (bytes < request_.size || (request_.shareable && !is_its_region)) return false;
    for (NodeId id = first; id != nodes_[last].after; id = nodes_[id].after) list(id, id == first);
    return true;
  }

  Arena& arena_;
  const Nodes& nodes_;
  const Request& request_;
  const Reuse reuse_;
  Survey& survey_;
  Leads& leads_ = arena_.leads_[static_cast<std::size_t>(reuse_)];
  std::size_t steps_each_way_ = kMaxRequestBytes;
  std::size_t steps_left_ = kMaxRequestBytes;
};

bool Arena::is_kept_from(NodeId id, const Request& request) const noexcept {
  if (!group_.is_graph) return false;
  const Lane& lane = is_deferred(id) ? *deferral_of(id).home : nodes_.lane_of(id);
  return keeps_to_itself(lane) && lane.timeline.get() != request.timeline;
}

bool Arena::is_usable(NodeId id, const Request& request, Reuse reuse) const {
  return nodes_[id].is_free() && !is_kept_from(id, request) &&
         all_work(id, [&](Timeline& other, Stamp stamp) {
           return may_reuse(request, reuse, other, stamp);
         });
}

void Arena::survey(const Request& request, Reuse reuse, Depth depth, Survey& survey) {
  survey.clear();
  Surveyor surveyor(*this, request, reuse, survey);
  depth == Depth::kWhole ? surveyor.whole() : surveyor.bounded();
}

void Arena::add_largest_free(const Request& request, Depth depth, Survey& survey) {
  Surveyor(*this, request, Reuse::kBehindDeviceWait, survey).largest(depth);
}

bool Arena::hides_blocks_from(const Timeline* stream) const noexcept {
  const auto is_crowded = [&](const Lane& lane) {
    return lane.timeline.get() != stream && lane.set.count > kBlocksInView;
  };
  return stocked_.size() > kLanesInView || deferrals_.size() > kBlocksInView ||
         std::any_of(stocked_.begin(), stocked_.end(), is_crowded);
}

bool Arena::has_room_only_for(const Timeline* stream) const noexcept {
  const auto is_own_or_empty = [&](const Lane& lane) {
    return lane.timeline.get() == stream || lane.set.count == 0;
  };
  return !uses_several_lanes_ && hidden_bytes_ == 0 && parked_.set.count == 0 &&
         deferrals_.empty() && is_own_or_empty(ready_) && stocked_.size() <= kLanesInView &&
         std::ranges::all_of(stocked_, is_own_or_empty);
}

std::size_t Arena::cost_of_whole_search() const noexcept {
  // A stream that is asked about costs as much as several blocks that are read.
  std::size_t cost = 16 * lanes_by_slot_.size() + deferrals_.size();
  for (const Lane* lane : {&ready_, &parked_, &gaps_}) cost += lane->set.count;
  for (const Lane& lane : stocked_) cost += lane.set.count;
  return cost;
}

NodeId Arena::check_idle(NodeId near, Range range) const noexcept {
  while (nodes_[near].offset > range.begin && nodes_[near].is_free()) near = nodes_[near].before;
  while (nodes_[near].end() <= range.begin) near = nodes_[near].after;
  for (NodeId id = near; id != kNoNode && nodes_[id].offset < range.end; id = nodes_[id].after) {
    if (!is_idle(id)) return kNoNode;
  }
  return near;
}

Waits Arena::work_in(NodeId first, Range range) const {
  Waits waits;
  if (group_.is_asleep && is_paged())
    return waits;  // It fell asleep only after its work had finished.
  for (NodeId id = first; id != kNoNode && nodes_[id].offset < range.end; id = nodes_[id].after) {
    all_work(id, [&](Timeline& timeline, Stamp stamp) {
      waits.push_back({timeline.shared_from_this(), stamp});
      return true;
    });
  }
  if (!group_.last_replay.finished()) waits.push_back(group_.last_replay);
  merge_waits(waits);
  return waits;
}

}  // namespace snugfit::detail
