#pragma once

#include <map>
#include <vector>

#include "core/address.hpp"
#include "device/simulated/work_graph.hpp"

namespace snugfit::detail {

/// Which work last used each address. For the same bytes at another address, ask about that one
/// too. Not thread-safe.
class TouchMap {
 public:
  explicit TouchMap(const WorkGraph& graph) noexcept : graph_(graph) {}

  /// Whether work queued at `point` would conflict with work that is not ordered before it. With
  /// the default point, that is any unfinished work.
  bool conflicts(const Touch& touch, const WorkGraph::Frontier& point = {}) const noexcept;
  /// Notes the last work before `point`.
  void add(const Touch& touch, const WorkGraph::Frontier& point);

 private:
  struct Span {
    Address end = 0;
    Ticket writer{};
    std::vector<Ticket> readers{};  // Since that write.
  };
  using Spans = std::map<Address, Span>;

  /// The first span at or after `address`, once none straddles it.
  Spans::iterator split_at(Address address);
  void forget_finished_work() noexcept;

  const WorkGraph& graph_;
  Spans spans_;  // Disjoint.
  std::size_t forget_at_size_ = 0;
};

}  // namespace snugfit::detail
