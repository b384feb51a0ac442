#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "steps.hpp"

namespace snugfit::python {

/// Fewer cannot tell a leak from warm-up.
inline constexpr std::size_t kFewestStepsForLeaks = 4;

struct Leak {
  std::string tag;
  double bytes_per_step = 0;
  std::size_t bytes = 0;  ///< What it had grown by at the last step's end.
};

/// The lines whose memory was still growing at the last step, in no order.
std::vector<Leak> find_leaks(const Trace& trace, const StepEnds& ends);

}  // namespace snugfit::python
