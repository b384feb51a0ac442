// What a trace says of who held its memory. Python words it.

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>

#include "../bindings.hpp"
#include "batch_model.hpp"
#include "kinds.hpp"
#include "leaks.hpp"
#include "stacks.hpp"

namespace snugfit::python {
namespace {

/// Runs work that cannot fail without the GIL.
template <typename Work>
auto computed(const Work& work) {
  return without_gil([&] { return Result<decltype(work())>(work()); });
}

struct Growth {
  std::size_t steps = 0;
  bool is_marked = false;
  std::vector<Leak> leaks{};
};

Growth find_growth(const Trace& trace) {
  const StepEnds marked = marked_steps(trace);
  Growth growth{marked.size(), !marked.empty(), find_leaks(trace, marked)};
  // A loop that follows the training, as to evaluate, counts only if the peak lies in it.
  const std::size_t rest = marked.empty() ? 0 : marked.back();
  if (!marked.empty() && trace.events_to_peak() <= rest) return growth;
  const StepEnds repeated = repeated_steps(trace, rest);
  std::ranges::move(find_leaks(trace, repeated), std::back_inserter(growth.leaks));
  if (marked.empty()) growth.steps = repeated.size();
  return growth;
}

nb::tuple describe_growth(const Trace& trace) {
  const Growth growth = computed([&] { return find_growth(trace); });
  nb::list leaks;
  for (const Leak& leak : growth.leaks)
    leaks.append(nb::make_tuple(to_str(leak.tag), std::llround(leak.bytes_per_step), leak.bytes));
  return nb::make_tuple(growth.steps, growth.is_marked, leaks);
}

nb::list describe_holdings(const Trace& trace) {
  nb::list holdings;
  for (const Holding& each : computed([&] { return holdings_at_peak(trace); })) {
    holdings.append(nb::make_tuple(each.stack, to_str(trace.tag_name(each.tag)),
                                   kKindNames[each.kind], each.bytes));
  }
  return holdings;
}

nb::tuple describe_frame(const Trace& trace, std::size_t id) {
  if (id == 0 || id > trace.frames().size()) throw nb::index_error();
  const TraceFrame& frame = trace.frames()[id - 1];
  return nb::make_tuple(to_str(frame.text), frame.caller);
}

void bind_kinds(nb::module_& module) {
  module.attr("KINDS") = nb::tuple(nb::cast(std::to_array(kKindNames)));
  module.def("has_kinds", has_kinds);
  module.def("mapped_bytes", mapped_bytes);
  module.def("holdings_at_peak", describe_holdings);
  module.def("kinds_over_time", [](const Trace& trace, std::size_t events_per_column) {
    return computed([&] { return kinds_over_time(trace, std::max(events_per_column, 1UL)); });
  });
  module.def(
      "peak_without",
      [](const Trace& trace, const std::vector<std::string_view>& names,
         std::optional<std::size_t> request) {
        std::vector<Kind> kinds(names.size());
        std::ranges::transform(names, kinds.begin(), kind_named);
        return computed([&] { return peak_without(trace, kinds, request); });
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

void bind_stacks(nb::module_& module) {
  module.def("frame", describe_frame);
  module.def("has_stacks", [](const Trace& trace) { return !trace.frames().empty(); });
  module.def("checkpoints", [](const Trace& trace) {
    return std::ranges::count(trace.frames(), kCheckpointFrame, &TraceFrame::text) != 0;
  });
  module.def("stacks_run_backward", [](const Trace& trace) {
    std::vector<std::uint32_t> stacks;
    for (const TraceFrame& frame : trace.frames()) {
      if (frame.text == kBackwardFrame) stacks.push_back(frame.caller);
    }
    return stacks;
  });
}

void bind_batch_model(nb::module_& module) {
  nb::class_<BatchModel>(module, "BatchModel")
      .def(
          "__init__",
          [](BatchModel* self, const Trace& smaller, std::size_t low, const Trace& larger,
             std::size_t high) {
            new (self) BatchModel(computed([&] {
              return BatchModel({&smaller, low}, {&larger, high});
            }));
          },
          nb::keep_alive<1, 4>())
      .def_prop_ro("unmatched_share", &BatchModel::unmatched_share)
      .def_prop_ro("steps_vary", &BatchModel::steps_vary)
      .def_prop_ro("check_ratio", &BatchModel::check_ratio)
      .def("trace_at", [](const BatchModel& self, std::size_t batch) {
        return without_gil([&] { return self.trace_at(batch); });
      });
}

}  // namespace

void bind_holdings(nb::module_& module) {
  module.attr("FEWEST_STEPS_FOR_LEAKS") = kFewestStepsForLeaks;
  module.def("growth", describe_growth);
  bind_kinds(module);
  bind_stacks(module);
  bind_batch_model(module);
}

}  // namespace snugfit::python
