#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "bindings.hpp"
#include "snugfit/trace_file.hpp"
#include "trace/block_sizes.hpp"
#include "trace/file/cells.hpp"
#include "trace/record/recording_path.hpp"

namespace snugfit::python {
namespace {

using detail::BlockSizes;

bool is_failure(TraceOp op) { return op == TraceOp::kFailed || op == TraceOp::kFailedResize; }

struct Level {
  void apply(TraceOp op, const BlockSizes::Change& change) {
    if (is_failure(op)) {
      ++failures;
    } else {
      peak = std::max(peak, live = live - change.before + change.after.bytes);
    }
  }

  std::size_t live = 0;
  std::size_t peak = 0;
  std::size_t failures = 0;
};

nb::dict summarise_devices(const Trace& trace) {
  std::array<Level, kMaxTraceDevices> levels;
  const auto blocks = trace.blocks();
  BlockSizes sizes(trace);
  for (const TraceEvent& event : trace.events()) {
    levels[blocks[event.block].device].apply(event.op, sizes.advance(event));
  }
  nb::dict summary;
  for (const std::uint32_t device : trace.devices()) {
    summary[nb::int_(device)] = nb::make_tuple(levels[device].failures, levels[device].peak);
  }
  return summary;
}

std::optional<nb::dict> last_failure(const Trace& trace) {
  const auto events = trace.events();
  const auto blocks = trace.blocks();
  Level level;
  Level at_failure;
  std::size_t failed_event = 0;
  BlockSizes sizes(trace);
  BlockSizes::Change refused;
  for (std::size_t index = 0; index < events.size(); ++index) {
    const BlockSizes::Change change = sizes.advance(events[index]);
    level.apply(events[index].op, change);
    if (!is_failure(events[index].op)) continue;
    refused = change;
    at_failure = level;
    failed_event = index;
  }
  if (level.failures == 0) return std::nullopt;

  const TraceBlock& request = blocks[events[failed_event].block];
  nb::dict failure;
  failure["event"] = failed_event;
  failure["count"] = level.failures;
  failure["requested_bytes"] = refused.after.bytes - std::min(refused.before, refused.after.bytes);
  const bool is_resize = events[failed_event].op == TraceOp::kFailedResize;
  failure["resized_from_bytes"] = is_resize ? std::optional(refused.before) : std::nullopt;
  failure["tag"] = to_str(trace.tag_name(request.tag));
  failure["live_bytes"] = at_failure.live;

  std::optional<std::size_t> held;
  std::optional<std::size_t> available;
  std::optional<std::size_t> capacity;
  std::size_t most_held = at_failure.peak;
  for (const TraceReading& reading : trace.readings()) {
    if (reading.events_before > failed_event) break;
    if (reading.op == TraceOp::kHeld) most_held = std::max(most_held, *(held = reading.bytes));
    if (reading.op == TraceOp::kCapacity) capacity = reading.bytes;
    // What was available at an earlier failure says nothing about this one.
    if (reading.op == TraceOp::kAvailable && reading.events_before == failed_event) {
      available = reading.bytes;
    }
  }
  failure["held_bytes"] = held;
  failure["available_bytes"] = available;
  failure["capacity_bytes"] = capacity;
  failure["most_held_bytes"] = most_held;
  return failure;
}

// The events up to a failed request, which becomes an ordinary one. Earlier failures are left out.
// With `only_live` so are the blocks that are gone by then, and the rest start at their last size.
Result<Trace> through_request(const Trace& trace, std::size_t request, bool only_live) {
  const auto events = trace.events().first(std::min(request + 1, trace.events().size()));
  const auto blocks = trace.blocks();
  std::vector<bool> left_out(blocks.size());
  BlockSizes last_sizes(trace);
  for (const TraceEvent& event : only_live ? events : events.first(0)) {
    last_sizes.advance(event);
    if (event.op == TraceOp::kFree) left_out[event.block] = true;
  }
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
                 .alignment = blocks[event.block].alignment(),
                 .max_bytes = size.max_bytes};
    if (event.op == TraceOp::kFailed) row.op = TraceOp::kAlloc;
    if (event.op == TraceOp::kFailedResize) row.op = TraceOp::kResize;
    if (Status added = prefix.append(row); !added) return added.error();
  }
  return prefix;
}

void append_row(Trace& trace, std::uint8_t op, std::uint64_t id, std::size_t bytes,
                std::uint64_t stream, std::size_t alignment, std::string_view tag,
                std::uint32_t device) {
  unwrap(trace.append({static_cast<TraceOp>(op), id, bytes, stream, alignment, tag, device}));
}

void write(const Trace& trace, const nb::callable& sink) {
  PythonCaller caller;
  const Status status = format_trace(trace, [&](std::string_view piece) -> Status {
    const nb::bytes bytes(piece.data(), piece.size());
    caller.run_python([&] { sink(bytes); });
    return caller.is_interrupted() ? Error(ErrorCode::kIoError, "the write was interrupted")
                                   : Status();
  });
  caller.throw_if_interrupted();
  unwrap(status);
}

}  // namespace

void bind_trace(nb::module_& module) {
  module.attr("MAX_TRACE_ROWS") = kMaxTraceRows;
  module.attr("MAX_TRACE_DEVICES") = kMaxTraceDevices;
  module.attr("MAX_TRACE_TAG_BYTES") = kMaxTraceTagBytes;
  module.attr("MAX_TRACE_TEXTS") = kMaxTraceTexts;
  module.attr("MAX_TRACE_ROW_BYTES") = kMaxTraceRowBytes;
  module.attr("MAX_TRACE_TITLE_ROWS") = kMaxTraceTitleRows;

  module.def("parse_number", [](std::string_view cell, char decimal_mark) {
    return unwrap(detail::parse_number(cell, decimal_mark));
  });

  module.def("starts_as_written_trace", [](const nb::bytes& start) {
    return detail::starts_as_written_trace(view_of(start));
  });
  module.def("check_recording_path", [](const nb::bytes& pattern) {
    unwrap(detail::check_recording_path(std::string(view_of(pattern)), {.name = "host"}));
  });

  nb::class_<Trace>(module, "Trace")
      .def(nb::init<>())
      .def("append", append_row)
      .def("add_warning",
           [](Trace& trace, std::string_view text) { unwrap(trace.add_warning(text)); })
      .def("notes",
           [](const Trace& trace) {
             nb::dict notes;
             for (const auto& note : trace.notes()) notes[to_str(note.first)] = to_str(note.second);
             return notes;
           })
      .def("warnings",
           [](const Trace& trace) {
             nb::list warnings;
             for (const auto& warning : trace.warnings()) warnings.append(to_str(warning));
             return warnings;
           })
      .def("event_count", [](const Trace& trace) { return trace.events().size(); })
      .def("peak_live_bytes", &Trace::peak_live_bytes)
      .def("events_to_peak", &Trace::events_to_peak)
      .def("original_peak_held_bytes", &Trace::original_peak_held_bytes)
      .def("devices", summarise_devices)
      .def("last_failure", last_failure)
      .def("holders_after",
           [](const Trace& trace, std::size_t events) {
             return to_list(without_gil([&] { return trace.holders_after(events); }));
           })
      .def("select_device",
           [](const Trace& trace, std::uint32_t device) {
             return without_gil([&] { return trace.select_device(device); });
           })
      .def("through_request",
           [](const Trace& trace, std::size_t request, bool only_live) {
             return without_gil([&] { return through_request(trace, request, only_live); });
           })
      .def("write", write);

  nb::class_<TraceReader>(module, "TraceReader")
      .def(nb::init<>())
      .def("feed",
           [](TraceReader& reader, const nb::bytes& piece) {
             const std::string_view bytes = view_of(piece);
             without_gil([&] { return reader.feed(bytes); });
           })
      .def("finish", [](TraceReader& reader) { return unwrap(reader.finish()); });
}

}  // namespace snugfit::python
