#pragma once

#include "bindings.hpp"

namespace snugfit::python {

void bind_draft(nb::module_& module);

}  // namespace snugfit::python
