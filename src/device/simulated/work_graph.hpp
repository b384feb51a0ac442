#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "snugfit/simulated_device.hpp"

namespace snugfit::detail {

/// The unfinished work of simulated streams, and its order. Not thread-safe.
///
/// Order is kept as vector clocks, closed under "waits for", so no question walks the graph.
class WorkGraph {
 public:
  using LaneId = std::uint64_t;
  /// For each lane, the last work that is ordered before some point. Null is empty.
  using Clock = std::shared_ptr<const std::map<LaneId, Ticket>>;

  /// The point after everything that one stream has queued. A copy is an event.
  struct Frontier {
    LaneId lane = 0;
    Ticket last{};
    Clock waits{};
  };

  Frontier new_lane() noexcept { return {++last_lane_}; }
  Ticket queue(Frontier& stream);
  void wait(Frontier& stream, const Frontier& event);

  bool finished(Ticket work) const noexcept { return !unfinished_.contains(work); }
  bool finished(const Frontier& point) const noexcept;
  bool ordered_before(Ticket work, const Frontier& point) const noexcept;

  void complete(Ticket work) noexcept;
  void complete(const Frontier& point) noexcept;

 private:
  struct Work {
    LaneId lane = 0;
    Ticket previous{};
    Clock waits{};
  };

  void complete_lane_to(Ticket last) noexcept;

  std::map<Ticket, Work> unfinished_;
  LaneId last_lane_ = 0;
  std::uint64_t last_ticket_ = 0;
};

}  // namespace snugfit::detail
