#pragma once

#include <string>

#include "core/status.hpp"
#include "snugfit/trace.hpp"
#include "trace/block_sizes.hpp"

namespace snugfit::detail {

/// Gives `visit` the rows from which an equal trace can be built, until it returns a failure.
template <typename Visit>
Status for_each_row(const Trace& trace, Visit visit) {
  for (const auto& note : trace.notes()) {
    const std::string text = note.first + "=" + note.second;
    SNUGFIT_TRY(visit(TraceRow{.op = TraceOp::kNote, .tag = text}));
  }
  std::uint64_t id = 0;
  for (const TraceFrame& frame : trace.frames()) {
    SNUGFIT_TRY(visit(
        TraceRow{.op = TraceOp::kFrame, .id = ++id, .tag = frame.text, .stack = frame.caller}));
  }
  const auto events = trace.events();
  const auto blocks = trace.blocks();
  auto readings = trace.readings();
  BlockSizes sizes(trace);
  for (std::size_t index = 0;; ++index) {
    for (; !readings.empty() && readings[0].events_before == index;
         readings = readings.subspan(1)) {
      const TraceReading& reading = readings[0];
      SNUGFIT_TRY(
          visit(TraceRow{.op = reading.op, .bytes = reading.bytes, .device = reading.device}));
    }
    if (index == events.size()) return {};
    const TraceEvent& event = events[index];
    const TraceBlock& block = blocks[event.block];
    const BlockSizes::Change change = sizes.advance(event);
    TraceRow row{event.op, event.block, change.before, event.stream};
    row.device = block.device;
    if (event.op != TraceOp::kFree && event.op != TraceOp::kUse) {
      row.bytes = change.after.bytes;
      row.max_bytes = change.after.max_bytes;
    }
    if (event.op == TraceOp::kAlloc || event.op == TraceOp::kFailed || is_of_a_group(event.op)) {
      row.group = trace.group(event.block);
      row.alignment = block.alignment_log2 == 0 ? 0 : block.alignment();
      row.tag = trace.tag_name(block.tag);
      row.stack = trace.stack(event.block);
      row.kind = trace.kind(event.block);
    }
    SNUGFIT_TRY(visit(row));
  }
}

}  // namespace snugfit::detail
