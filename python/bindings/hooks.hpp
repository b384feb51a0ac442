#pragma once

#include <string_view>

#include "../snugfit/hooks/shims/client.hpp"
#include "bindings.hpp"

namespace snugfit::python {

/// The hooks::OpenClient of this process.
Result<hooks::Client*> open_client(std::string_view framework, std::string_view device) noexcept;

/// Has the stack's guard, if any, checked when the process ends.
void watch_guard(const AllocatorStack& stack);

void bind_damage(nb::module_& module);
void bind_numpy_handler(nb::module_& module);

}  // namespace snugfit::python
