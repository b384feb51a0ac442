#include "draft.hpp"

#include <string>

#include "trace/file/draft.hpp"

namespace snugfit::python {

void bind_draft(nb::module_& module) {
  using detail::Draft;
  nb::class_<Draft>(module, "Draft")
      .def("__init__",
           [](Draft* self, const nb::bytes& path) {
             const std::string name(view_of(path));
             new (self) Draft(without_gil([&] { return Draft::of(name); }));
           })
      .def("descriptor", [](Draft& self) { return self.file().number(); })
      .def("publish", [](Draft& self) { without_gil([&] { return self.publish(); }); });
}

}  // namespace snugfit::python
