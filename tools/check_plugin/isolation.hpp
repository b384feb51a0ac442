#pragma once

#include <chrono>
#include <functional>

#include "conformance/device/checking.hpp"

namespace snugfit::conformance {

/// Runs a check's `body` in a forked child, which is killed after `patience` unless that is zero. A
/// crash, a hang or an exit is a failure that says which it was.
Outcome isolated(const char* name, std::chrono::seconds patience,
                 const std::function<void()>& body);

/// For a body that is about to do what a sound device may punish: while this is on, its check
/// passes if the process dies.
void pass_if_it_dies(bool on);

}  // namespace snugfit::conformance
