#pragma once

#include "../bindings.hpp"

// Only Python can tell which blocks are parameters, gradients or an optimizer's state, and no
// Python may run inside a request. So a request asks for a census, which follows its operator.
namespace snugfit::python {

inline constexpr unsigned kNewModule = 1;
inline constexpr unsigned kNewTensors = 2;
inline constexpr unsigned kRefusal = 4;

/// Needs no GIL. The reasons are a set of the flags above.
void ask_for_census(unsigned reasons) noexcept;

void bind_census(nb::module_& module);

}  // namespace snugfit::python
