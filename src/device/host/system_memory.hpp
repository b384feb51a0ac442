#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "snugfit/result.hpp"

// The kernel's side of the host device.
namespace snugfit::detail {

std::size_t system_page_bytes() noexcept;

/// The machine's memory, or this process's cgroup limit if that is lower.
std::size_t system_memory_bytes();

/// The lowest memory limit on this process's cgroups and their ancestors, version 1 or 2. `root` is
/// put before /proc and /sys.
std::optional<std::size_t> cgroup_limit_bytes(const std::string& root);

/// What the process may still map under RLIMIT_AS (ulimit -v), if that is set.
std::optional<std::size_t> unused_address_quota();

/// Inaccessible addresses that cost no memory. `alignment` is a power of two, at least a page.
Result<void*> reserve_addresses(std::size_t bytes, std::size_t alignment);
Status release_addresses(void* address, std::size_t bytes);

Status commit_pages(void* address, std::size_t bytes, bool huge_pages);
/// The pages leave the process, and their addresses stay reserved.
Status decommit_pages(void* address, std::size_t bytes);
/// Gives committed pages at `to` the contents of those at `from`, which lose theirs. It copies only
/// where the kernel cannot move them, as before Linux 5.7.
void move_pages(void* from, void* to, std::size_t bytes) noexcept;

/// Aligned to a system page. Under AddressSanitizer or Valgrind it comes from their heap, so that
/// they know its true bounds.
Result<void*> allocate_plain(std::size_t bytes, bool huge_pages);
Status free_plain(void* address, std::size_t bytes);

}  // namespace snugfit::detail
