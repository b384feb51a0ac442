#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "snugfit/trace.hpp"
#include "trace/group_bytes.hpp"

// What the shape of a trace says of its job, since no row marks a caught error, and few traces mark
// steps.
namespace snugfit::python {

/// The live bytes, event by event.
struct Level {
  void apply(TraceOp op, const detail::LiveChange& change) {
    if (detail::is_failure(op)) {
      ++failures;
    } else {
      peak = std::max(peak, live = live - change.lost + change.gained);
    }
  }

  std::size_t live = 0;
  std::size_t peak = 0;
  std::size_t failures = 0;
};

/// By block.
std::vector<bool> blocks_freed_in(const Trace& trace, std::span<const TraceEvent> events);

/// Whether these events, from the trace's start, go past the job's first step.
bool shows_a_full_step(const Trace& trace, std::span<const TraceEvent> events);

/// Whether the job went on from this refusal, at which `live_bytes` were live.
bool went_on(const Trace& trace, std::size_t failed_event, std::size_t requested_bytes,
             std::size_t live_bytes);

}  // namespace snugfit::python
