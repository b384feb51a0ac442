#pragma once

#include <string_view>

#include "bindings.hpp"

namespace snugfit::python {

/// Says, once, that some of a framework's memory is not on snugfit: now on standard error, and in
/// the summary of `snugfit run`. Works on any thread, with or without the GIL.
void note_left_alone(std::string_view what, std::string_view why) noexcept;

void bind_left_alone(nb::module_& module);

}  // namespace snugfit::python
