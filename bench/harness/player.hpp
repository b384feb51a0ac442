#pragma once

#include <cstddef>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "harness/contender.hpp"
#include "harness/workload.hpp"

namespace snugfit::bench {

/// One thread's progress through a workload.
struct Player {
  explicit Player(Workload given) : workload(std::move(given)), slots(workload.slots()) {}

  /// Returns false when memory runs out.
  bool completes_passes(Contender& contender, std::size_t passes) {
    for (std::size_t pass = 0; pass < passes; ++pass) {
      if (!contender.replay(workload.next_pass(), slots)) return false;
      contender.finish_work();
    }
    return true;
  }
  void play_passes(Contender& contender, std::size_t passes) {
    if (!completes_passes(contender, passes)) throw std::runtime_error("out of memory");
  }
  void play(Contender& contender, std::span<const Operation> operations) {
    if (!contender.replay(operations, slots)) throw std::runtime_error("out of memory");
  }
  std::size_t passes_for(std::size_t operations) const {
    return (operations + workload.pass_length() - 1) / workload.pass_length();
  }

  Workload workload;
  std::vector<void*> slots;
};

}  // namespace snugfit::bench
