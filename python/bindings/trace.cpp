#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "bindings.hpp"
#include "failures.hpp"
#include "snugfit/trace_file.hpp"
#include "trace/file/cells.hpp"
#include "trace/record/recording_path.hpp"

namespace snugfit::python {
namespace {

void append_row(Trace& trace, std::uint8_t op, std::uint64_t id, std::size_t bytes,
                std::uint64_t stream, std::size_t alignment, std::string_view tag,
                std::uint32_t device, std::uint32_t stack) {
  TraceRow row{static_cast<TraceOp>(op), id, bytes, stream, alignment, tag, device};
  row.stack = stack;
  unwrap(trace.append(row));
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
      .def("append", append_row, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg() = 0)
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
