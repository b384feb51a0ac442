#pragma once

#include <vector>

#include "../bindings.hpp"

// Where the frameworks' requests come from, and what they are for.
namespace snugfit::python {

// These neither need nor take the GIL.

/// For a pool that is not recorded: the user's own tag, if one is in force.
Tag users_tag() noexcept;
/// For one that is: that tag, or else the line. It tells the recorder the stack and the kind.
Tag traced_tag() noexcept;
/// Adds the line that asked to the explanation.
Error place_refusal(const Error& refusal, bool is_recorded) noexcept;
bool is_in_a_backward_pass() noexcept;

/// The modules that this thread is in, outermost first. It needs the GIL.
std::vector<nb::object> modules_being_called();

void bind_origins(nb::module_& module);

}  // namespace snugfit::python
