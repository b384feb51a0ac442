#pragma once

#include <new>

#include "core/status.hpp"
#include "device/host/system_memory.hpp"

namespace snugfit::detail {

/// A sleeping handle's contents. It comes straight from the kernel: the heap would keep it resident
/// after it was freed.
struct SavedCopy {
  explicit SavedCopy(std::size_t size) : bytes(size) {
    const Result<void*> taken = allocate_plain(size, /*huge_pages=*/false);
    if (!taken) throw std::bad_alloc();
    address = *taken;
  }
  SavedCopy(const SavedCopy&) = delete;
  SavedCopy& operator=(const SavedCopy&) = delete;
  ~SavedCopy() {
    (void)catching([&] { return free_plain(address, bytes); });
  }

  const std::size_t bytes;
  void* address = nullptr;
  std::ptrdiff_t blocks = 0;  ///< The live ones that it has bytes of.
};

}  // namespace snugfit::detail
