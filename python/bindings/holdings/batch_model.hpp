#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "snugfit/trace.hpp"

namespace snugfit::python {

/// A job's trace at any batch size, from its traces at two. Each block has its own law, so the peak
/// is free to move.
class BatchModel {
 public:
  struct Run {
    const Trace* trace = nullptr;
    std::size_t batch = 0;
  };

  /// The larger run's trace must outlive it.
  BatchModel(Run smaller, Run larger);

  /// Of all the bytes that a run asked for, the share with no counterpart in the other.
  double unmatched_share() const noexcept { return unmatched_share_; }
  /// As with sequences of random lengths. Every block that differs then grows in proportion.
  bool steps_vary() const noexcept { return steps_vary_; }
  /// The peak that the pairs give for the smaller run, over the one that it had.
  double check_ratio() const noexcept { return check_ratio_; }

  Result<Trace> trace_at(std::size_t batch) const;

 private:
  double size_at(std::uint32_t block, std::size_t batch) const noexcept;

  Run larger_;
  std::size_t smaller_batch_;
  std::span<const TraceEvent> events_;
  /// By block of the larger run: its size in the smaller.
  std::vector<double> smaller_sizes_;
  double unmatched_share_ = 1;
  double check_ratio_ = 0;
  bool steps_vary_ = false;
};

}  // namespace snugfit::python
