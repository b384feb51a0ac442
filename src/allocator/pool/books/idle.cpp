// How the books find memory that could go elsewhere.
#include "allocator/pool/books/books.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// A search goes on until it has this many blocks to choose from, even if fewer would do.
constexpr std::size_t kBlocksToChooseFrom = 64;

/// Finds the idle handles that free nodes touch.
class IdleFinder {
 public:
  IdleFinder(unsigned shard, const ExtentAt& extent_at, std::vector<Idle>& found)
      : shard_(shard), extent_at_(extent_at), found_(found) {}

  /// Whether the node touches any.
  bool look(const Arena& arena, NodeId id, std::size_t smallest_extent) {
    const Nodes& nodes = arena.nodes();
    const Node& node = nodes[id];
    const bool is_alone = !nodes[node.before].is_free() && !nodes[node.after].is_free();
    if ((is_alone && node.size < smallest_extent) || !arena.is_idle(id)) return false;
    const Range front = extent_at_(node.offset);
    const Range back = front.end >= node.end() ? front : extent_at_(node.end() - 1);
    const Range inside{front.begin == node.offset ? front.begin : front.end,
                       back.end == node.end() ? back.end : back.begin};
    bool any = inside.begin < inside.end && add(arena, id, inside);
    for (const Range& edge : {front, back}) {
      if (edge.begin >= node.offset && edge.end <= node.end()) continue;
      if (is_alone) continue;
      const auto [known, is_new] = shared_.try_emplace(edge.begin);
      if (is_new) known->second = add(arena, id, edge);
      any |= known->second;
    }
    return any;
  }

 private:
  bool add(const Arena& arena, NodeId near, Range range) {
    const NodeId first = arena.check_idle(near, range);
    if (first == kNoNode) return false;
    const bool is_parked = arena.is_parked(first) && arena.nodes()[first].end() >= range.end;
    found_.push_back({shard_, arena.id(), range, first, is_parked, arena.work_in(first, range)});
    return true;
  }

  const unsigned shard_;
  const ExtentAt& extent_at_;
  std::vector<Idle>& found_;
  std::map<Address, bool> shared_;  // Whether each handle under several nodes is idle.
};

std::size_t smallest_extent(const Arena& arena, const Geometry& geometry) {
  return arena.is_paged() ? geometry.page_bytes : 0;
}

}  // namespace

void Books::find_idle(std::size_t bytes, Depth depth, const ExtentAt& extent_at,
                      std::vector<Idle>& found) {
  reveal_memory();
  IdleFinder finder(index_, extent_at, found);
  // A node that touches nothing idle leaves the queue until it or a neighbour is freed again.
  std::vector<NodeId> useful;
  const ScopeExit requeue([&] {
    for (auto id = useful.rbegin(); id != useful.rend(); ++id) {
      nodes_.queue_again(*id, arena_of(*id).is_finished(*id));
    }
  });
  std::size_t finished = 0;
  std::size_t pending = 0;
  while (nodes_.queued() > 0) {
    const std::size_t enough = finished + (depth == Depth::kBounded ? pending : 0);
    if (useful.size() >= kBlocksToChooseFrom && enough >= bytes) break;
    NodeId& id = useful.emplace_back();
    id = nodes_.pop();
    const std::size_t known = found.size();
    const Arena* const arena = nodes_[id].is_free() ? &arena_of(id) : nullptr;
    if (arena == nullptr || arena->group().is_graph || arena->group().is_asleep ||
        !finder.look(*arena, id, smallest_extent(*arena, geometry_))) {
      useful.pop_back();
    }
    for (std::size_t index = known; index < found.size(); ++index) {
      (found[index].waits.empty() ? finished : pending) += found[index].range.size();
    }
  }
}

std::size_t Books::find_idle_in(Group group, const ExtentAt& extent_at,
                                std::vector<Idle>& found) const {
  IdleFinder finder(index_, extent_at, found);
  std::size_t count = 0;
  const auto search = [&](const Arena& arena) {
    arena.for_each_node([&](NodeId id) {
      ++count;
      finder.look(arena, id, smallest_extent(arena, geometry_));
    });
  };
  for_each_arena(search, group);
  return count;
}

void Books::find_left_pages(const ExtentAt& extent_at, std::vector<Idle>& found) {
  Arena& growable = arena({.kind = ArenaKind::kGrowable});
  Survey survey;
  growable.add_largest_free({}, Depth::kBounded, survey);
  std::ranges::sort(survey.nodes);
  survey.nodes.erase(std::unique(survey.nodes.begin(), survey.nodes.end()), survey.nodes.end());
  IdleFinder finder(index_, extent_at, found);
  for (const NodeId id : survey.nodes) finder.look(growable, id, geometry_.page_bytes);
  std::erase_if(found, [](const Idle& each) { return !each.waits.empty(); });
}

std::optional<Claim> Books::claim_idle(const Idle& idle, Range part) {
  // Other threads may have split and merged nodes since.
  const Node& node = nodes_[idle.first];
  if (!node.is_free() || part.begin < node.offset || part.begin >= node.end()) return std::nullopt;
  Arena& home = arena_of(idle.first);
  if (home.check_idle(idle.first, part) == kNoNode || !home.work_in(idle.first, part).empty()) {
    return std::nullopt;
  }
  return home.claim(idle.first, part);
}

void Books::defer_idle(const Idle& idle) {
  // A busy stream has most likely taken the front of it by now.
  const Node& node = nodes_[idle.first];
  if (node.is_free() && node.offset < idle.range.end && idle.range.begin < node.end()) {
    arena_of(idle.first).defer(idle.first, idle.range);
  }
}

}  // namespace snugfit::detail
