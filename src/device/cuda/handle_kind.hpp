#pragma once

#include <cstddef>
#include <string>

#include "core/descriptor.hpp"
#include "device/cuda/driver.hpp"

namespace snugfit::detail::cuda {

/// What one GPU's physical handles are made with.
struct HandleKind {
  bool is_exportable() const noexcept {
    return (properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0;
  }

  CUmemAllocationProp properties{};
  std::size_t page_bytes = 0;
  bool is_untried = false;  ///< It could not be tried just then, so it is only what is claimed.
  std::string fallback{};   ///< What the driver offers and then refuses, for the description.
};

/// The most capable handles that really work: RDMA stacks and NCCL refuse any others. It tries a
/// page, because drivers claim abilities that they lack. The GPU's context must be current.
Result<HandleKind> choose_handle_kind(const Driver& cu, CUdevice gpu);

/// kIoError if the process has too many files open.
Result<Descriptor> export_handle(const Driver& cu, CUmemGenericAllocationHandle handle);

CUmemAccessDesc full_access(CUdevice gpu) noexcept;

}  // namespace snugfit::detail::cuda
