#include "failures.hpp"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <array>
#include <vector>

#include "job_shape.hpp"
#include "trace/block_sizes.hpp"

namespace snugfit::python {
namespace {

using detail::BlockSizes;
using detail::is_failure;

void add_readings(nb::dict& failure, const Trace& trace, std::size_t event, std::size_t peak_live) {
  std::optional<std::size_t> held;
  std::optional<std::size_t> available;
  std::optional<std::size_t> capacity;
  std::size_t most_held = peak_live;
  for (const TraceReading& reading : trace.readings()) {
    if (reading.events_before > event) break;
    if (reading.op == TraceOp::kHeld) most_held = std::max(most_held, *(held = reading.bytes));
    if (reading.op == TraceOp::kCapacity) capacity = reading.bytes;
    // What was available at an earlier failure says nothing about this one.
    if (reading.op == TraceOp::kAvailable && reading.events_before == event) {
      available = reading.bytes;
    }
  }
  failure["held_bytes"] = held;
  failure["available_bytes"] = available;
  failure["capacity_bytes"] = capacity;
  failure["most_held_bytes"] = most_held;
}

}  // namespace

nb::dict summarise_devices(const Trace& trace) {
  std::array<Level, kMaxTraceDevices> levels;
  const auto blocks = trace.blocks();
  BlockSizes sizes(trace);
  for (const TraceEvent& event : trace.events()) {
    levels[blocks[event.block].device].apply(event.op, sizes.advance(event).live);
  }
  nb::dict summary;
  for (const std::uint32_t device : trace.devices()) {
    summary[nb::int_(device)] = nb::make_tuple(levels[device].failures, levels[device].peak);
  }
  return summary;
}

std::optional<nb::dict> last_failure(const Trace& trace) {
  const auto events = trace.events();
  Level level;
  Level at_failure;
  std::size_t failed_event = 0;
  BlockSizes sizes(trace);
  detail::LiveChange refused;
  for (std::size_t index = 0; index < events.size(); ++index) {
    const detail::LiveChange change = sizes.advance(events[index]).live;
    level.apply(events[index].op, change);
    if (!is_failure(events[index].op)) continue;
    refused = change;
    at_failure = level;
    failed_event = index;
  }
  if (level.failures == 0) return std::nullopt;

  const TraceEvent& request = events[failed_event];
  nb::dict failure;
  failure["event"] = failed_event;
  failure["count"] = level.failures;
  failure["requested_bytes"] = refused.gained - std::min(refused.lost, refused.gained);
  const bool is_resize = request.op == TraceOp::kFailedResize;
  failure["resized_from_bytes"] = is_resize ? std::optional(refused.lost) : std::nullopt;
  failure["is_wake"] = request.op == TraceOp::kFailedWake;
  failure["tag"] = to_str(trace.tag_name(trace.blocks()[request.block].tag));
  failure["live_bytes"] = at_failure.live;
  failure["follows_a_full_step"] = shows_a_full_step(trace, events.first(failed_event));
  failure["went_on"] = went_on(trace, failed_event, refused.gained, at_failure.live);
  add_readings(failure, trace, failed_event, at_failure.peak);
  return failure;
}

Result<Trace> through_request(const Trace& trace, std::size_t request, bool only_live) {
  const auto events = trace.events().first(std::min(request + 1, trace.events().size()));
  const auto looked_ahead = only_live ? events : events.first(0);
  const std::vector<bool> left_out = blocks_freed_in(trace, looked_ahead);
  BlockSizes last_sizes(trace);
  for (const TraceEvent& event : looked_ahead) last_sizes.advance(event);
  Trace prefix;
  BlockSizes sizes(trace);
  for (const TraceEvent& event : events) {
    TraceSize size = sizes.advance(event).after;
    if (left_out[event.block] || (is_failure(event.op) && &event != &events.back())) continue;
    if (only_live && event.op == TraceOp::kResize) continue;
    if (only_live && event.op != TraceOp::kFailedResize) size = last_sizes[event.block];
    TraceRow row{.op = event.op,
                 .id = event.block,
                 .bytes = size.bytes,
                 .stream = event.stream,
                 .alignment = trace.blocks()[event.block].alignment(),
                 .max_bytes = size.max_bytes,
                 .group = trace.group(event.block)};
    if (event.op == TraceOp::kFailed) row.op = TraceOp::kAlloc;
    if (event.op == TraceOp::kFailedResize) row.op = TraceOp::kResize;
    if (event.op == TraceOp::kFailedWake) row.op = TraceOp::kWake;
    if (Status added = prefix.append(row); !added) return added.error();
  }
  return prefix;
}

}  // namespace snugfit::python
