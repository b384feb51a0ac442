#pragma once

#include <cstddef>
#include <functional>

#include "snugfit/plugin.h"

// A plug-in with every optional ability, two devices, and addresses that the host cannot read.
// These are the controls that it offers to tests.
namespace remote {

const snugfit_plugin& table();

/// Keeps the stream's later work from running until the result is called.
std::function<void()> stall(void* stream);

/// Calls of open() less calls of close().
int open_devices();
/// Allocations, reservations, handles and events that were not given back.
int resources_in_use();

}  // namespace remote
