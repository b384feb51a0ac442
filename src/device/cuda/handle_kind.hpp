#pragma once

#include <cstddef>
#include <string>

#include "device/cuda/driver.hpp"

namespace snugfit::detail::cuda {

/// What one GPU's physical handles are made with.
struct HandleKind {
  bool is_exportable() const noexcept {
    return (properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
  }

  CUmemAllocationProp properties{};
  std::size_t page_bytes = 0;
  bool is_untried = false;  ///< There was no page to try it on, so it is only what is claimed.
  std::string fallback{};   ///< What the driver offers and then refuses, for the description.
};

/// The most capable handles that really work: RDMA stacks and NCCL refuse any others. It tries a
/// page, because drivers claim abilities that they lack. The GPU's context must be current.
Result<HandleKind> choose_handle_kind(const Driver& cu, CUdevice gpu);

CUmemAccessDesc full_access(CUdevice gpu) noexcept;

}  // namespace snugfit::detail::cuda
