#pragma once

#include <cstddef>
#include <vector>

#include "snugfit/trace.hpp"

namespace snugfit::python {

/// The numbers of events before the same point of each step, ascending.
using StepEnds = std::vector<std::size_t>;

/// From the trace's `step` rows. A step with no event is none.
StepEnds marked_steps(const Trace& trace);

/// From the requests that come round at regular intervals, among the events from `first` on.
StepEnds repeated_steps(const Trace& trace, std::size_t first);

}  // namespace snugfit::python
