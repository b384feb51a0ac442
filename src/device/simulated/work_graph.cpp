#include "device/simulated/work_graph.hpp"

#include <algorithm>

namespace snugfit::detail {

Ticket WorkGraph::queue(Frontier& stream) {
  const Ticket ticket{++last_ticket_};
  unfinished_.emplace_hint(unfinished_.end(), ticket, Work{stream.lane, stream.last, stream.waits});
  stream.last = ticket;
  return ticket;
}

void WorkGraph::wait(Frontier& stream, const Frontier& event) {
  if (event.lane == stream.lane || finished(event)) return;
  std::map<LaneId, Ticket> merged;
  const auto add = [&](LaneId lane, Ticket work) {
    if (lane != stream.lane && !finished(work)) merged[lane] = std::max(merged[lane], work);
  };
  add(event.lane, event.last);
  for (const Clock& clock : {stream.waits, event.waits}) {
    if (!clock) continue;
    for (const auto& [lane, work] : *clock) add(lane, work);
  }
  stream.waits = std::make_shared<const std::map<LaneId, Ticket>>(std::move(merged));
}

bool WorkGraph::finished(const Frontier& point) const noexcept {
  return finished(point.last) &&
         (!point.waits || std::all_of(point.waits->begin(), point.waits->end(),
                                      [&](const auto& entry) { return finished(entry.second); }));
}

bool WorkGraph::ordered_before(Ticket work, const Frontier& point) const noexcept {
  const auto found = unfinished_.find(work);
  if (found == unfinished_.end()) return true;
  if (found->second.lane == point.lane) return work <= point.last;
  if (!point.waits) return false;
  const auto awaited = point.waits->find(found->second.lane);
  return awaited != point.waits->end() && work <= awaited->second;
}

void WorkGraph::complete_lane_to(Ticket last) noexcept {
  while (const auto work = unfinished_.extract(last)) last = work.mapped().previous;
}

void WorkGraph::complete(Ticket work) noexcept {
  const auto found = unfinished_.find(work);
  if (found != unfinished_.end()) complete(Frontier{found->second.lane, work, found->second.waits});
}

void WorkGraph::complete(const Frontier& point) noexcept {
  complete_lane_to(point.last);
  if (!point.waits) return;
  for (const auto& entry : *point.waits) complete_lane_to(entry.second);
}

}  // namespace snugfit::detail
