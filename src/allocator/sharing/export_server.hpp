#pragma once

#include "allocator/sharing/protocol.hpp"

// One thread answers the process's importers, from its first export on. A descriptor can only go
// through a socket, since containers often forbid taking one, and a socket closes when its process
// dies, which ends that one's holds.
namespace snugfit::detail {

/// Starts the server if need be, and gives the part of a handle that names it.
Result<BlockHandle> start_export_server();

/// Acts on all that importers have said or done so far, without waiting for the thread to wake.
/// False if they can have none of the device's memory. The caller must hold no lock.
bool hear_from_importers(Device& device) noexcept;

/// For a request that would fail: the callbacks of on_abandoned_import may let the program free
/// what a dead importer had. The wait is bounded, as they may be waiting for the caller.
void wait_for_abandonment_callbacks() noexcept;

}  // namespace snugfit::detail
