#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <exception>

#include "bindings.hpp"
#include "draft.hpp"
#include "own_thread.hpp"

namespace snugfit::python {

nb::str to_str(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::list to_list(std::span<const Holder> holders) {
  nb::list list;
  for (const Holder& holder : holders) {
    list.append(nb::make_tuple(to_str(holder.tag.name()), holder.bytes, holder.blocks));
  }
  return list;
}

nb::object to_exception(const Error& error) {
  nb::dict figures;
  if (const OutOfMemoryReport* report = error.report()) {
    figures["cause"] = to_string(report->cause);
    figures["requested_bytes"] = report->requested_bytes;
    figures["live_bytes"] = report->live_bytes;
    figures["held_bytes"] = report->held_bytes;
    figures["limit_bytes"] = report->limit_bytes;
    figures["imported_bytes"] = report->imported_bytes;
  }
  const nb::object errors = parking_at_exit([] { return nb::module_::import_("snugfit._errors"); });
  const nb::object make_error = errors.attr("make_error");
  const nb::str message = to_str(error.message());
  return parking_at_exit([&] { return make_error(to_string(error.code()), message, figures); });
}

namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    try {
      const nb::object exception = to_exception(failure.error);
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
    } catch (nb::python_error& error) {
      error.restore();
    }
  }
}

}  // namespace
}  // namespace snugfit::python

NB_MODULE(_core, module) {
  using namespace snugfit;
  using namespace snugfit::python;

  // Frameworks keep arrays, and so buffers, until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  watch_for_an_interrupted_exit();
  end_readings_at_exit();

  module.attr("VERSION") = SNUGFIT_VERSION;
  module.attr("MAX_REQUEST_BYTES") = kMaxRequestBytes;
  // A message may have a negative size that wrapped around, and sums of those pass 64 bits.
  module.def("format_bytes", [](const nb::int_& bytes) {
    return format_bytes(bytes > nb::int_(SIZE_MAX) ? SIZE_MAX : nb::cast<std::size_t>(bytes));
  });
  module.def("parse_bytes", [](std::string_view text) { return unwrap(parse_bytes(text)); });

  bind_context_tag(module);
  bind_pool(module);
  bind_block(module);
  bind_import(module);
  bind_hooks(module);
  bind_trace(module);
  bind_replay(module);
  bind_holdings(module);
  bind_pickle_check(module);
  bind_draft(module);
}
