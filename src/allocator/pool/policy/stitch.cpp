#include "allocator/pool/policy/stitch.hpp"

#include <algorithm>
#include <tuple>

namespace snugfit::detail {
namespace {

/// The free bytes at one end of a handle that is partly in use.
struct Edge {
  Range handle;
  std::size_t bytes = 0;
};

struct Supply {
  std::vector<FreeHandle> idle;
  Edge front;               ///< The longest that ends with its handle.
  std::vector<Edge> backs;  ///< Those that begin with theirs.
};

Supply sort_out(std::span<const FreeHandle> free, Stretch tail) {
  std::vector<Range> taken;
  for (const Alias& alias : tail) taken.push_back(alias.home);
  std::ranges::sort(taken, {}, &Range::begin);
  Supply supply;
  for (const FreeHandle& each : free) {
    const Range handle = each.handle;
    const Range run = each.run;
    if (overlaps_any(handle, taken)) continue;
    if (each.is_idle()) {
      supply.idle.push_back(each);
    } else if (run.begin <= handle.begin) {
      supply.backs.push_back({handle, run.end - handle.begin});
    } else if (tail.empty() && run.end >= handle.end &&
               handle.end - run.begin > supply.front.bytes) {
      supply.front = {handle, handle.end - run.begin};
    }
  }
  return supply;
}

/// Keeps the handles that need no wait, and then those that are likeliest to be idle when the view
/// is next wanted. Returns how many bytes they fall short. Best fit fills a free block from the
/// front, so its far end is surer.
std::size_t keep_surest(std::vector<FreeHandle>& idle, std::size_t bytes) {
  std::ranges::sort(idle, {}, [](const FreeHandle& each) {
    return std::tuple(each.needs_a_wait, ~each.history, ~(each.handle.begin - each.run.begin),
                      each.handle.begin);
  });
  std::size_t count = 0;
  while (count < idle.size() && bytes > 0) bytes -= std::min(bytes, idle[count++].handle.size());
  idle.resize(count);
  // A shorter request uses only the start of the view. Neighbours at home make one piece.
  std::ranges::sort(
      idle, {}, [](const FreeHandle& each) { return std::pair(~each.history, each.handle.begin); });
  return bytes;
}

const Edge* shortest_of(const std::vector<Edge>& edges, std::size_t bytes) noexcept {
  const Edge* best = nullptr;
  for (const Edge& edge : edges) {
    if (edge.bytes >= bytes && (best == nullptr || edge.bytes < best->bytes)) best = &edge;
  }
  return best;
}

}  // namespace

std::vector<Range> handles_to_stitch(std::span<const FreeHandle> free, std::size_t bytes,
                                     Stretch tail) {
  Supply supply = sort_out(free, tail);
  std::size_t shortfall = keep_surest(supply.idle, bytes);
  // Edges come last: a view with one serves again only if the neighbour lies just as it does now.
  std::vector<Range> handles;
  if (shortfall > 0 && shortest_of(supply.backs, shortfall) == nullptr && supply.front.bytes > 0) {
    handles.push_back(supply.front.handle);
    shortfall -= std::min(shortfall, supply.front.bytes);
  }
  for (const FreeHandle& each : supply.idle) handles.push_back(each.handle);
  if (shortfall == 0) return handles;
  const Edge* const back = shortest_of(supply.backs, shortfall);
  if (back == nullptr) return {};
  handles.push_back(back->handle);
  return handles;
}

std::vector<Alias> aliases_of(std::span<const Range> handles, Alias start) {
  std::vector<Alias> aliases;
  for (const Range& handle : handles) {
    if (!aliases.empty() && aliases.back().home.end == handle.begin) {
      aliases.back().home.end = handle.end;
    } else {
      aliases.push_back({start.view, start.at, handle, start.serial});
    }
    start.at += handle.size();
  }
  return aliases;
}

}  // namespace snugfit::detail
