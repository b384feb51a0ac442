// The part of MemoryDevice that other processes use: handles by descriptor, regions by legacy IPC.
#include <bit>

#include "device/cuda/memory_device.hpp"

namespace snugfit::detail::cuda {
namespace {

std::size_t sum_of(std::span<const PhysicalHandle> handles) {
  std::size_t bytes = 0;
  for (const PhysicalHandle& handle : handles) bytes += handle.bytes;
  return bytes;
}

Result<ExportedPiece> export_region(const Driver& cu, Address address) {
  CUdeviceptr begin = 0;
  std::size_t bytes = 0;
  const CUresult found = cu.cuMemGetAddressRange(&begin, &bytes, address);
  if (found == CUDA_ERROR_NOT_FOUND || found == CUDA_ERROR_INVALID_VALUE)
    return Error(ErrorCode::kNotFound, "no memory lies at the address");
  SNUGFIT_TRY(cu.check(found, "cuMemGetAddressRange"));
  CUipcMemHandle token{};
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuIpcGetMemHandle, &token, begin));
  return ExportedPiece{.begin = begin, .bytes = bytes, .token = std::bit_cast<RegionToken>(token)};
}

}  // namespace

Sharing* MemoryDevice::sharing() noexcept {
  return info().memory_type == MemoryType::kDevice ? this : nullptr;
}

Result<ExportedPiece> MemoryDevice::export_piece(Address address) {
  return context_.run([&](const Driver& cu) -> Result<ExportedPiece> {
    const std::lock_guard lock(mapping_mutex_);
    auto mapping = mappings_.upper_bound(address);
    if (mapping == mappings_.begin() || address - (--mapping)->first >= mapping->second.bytes)
      return export_region(cu, address);
    if (!handle_kind_.is_exportable()) {
      return Error(ErrorCode::kUnsupported,
                   "the driver of " + info().name +
                       " cannot export mapped memory: use mode=regions, or a shareable block");
    }
    Result<Descriptor> descriptor = export_handle(cu, mapping->second.value);
    if (!descriptor) return descriptor.error();
    return ExportedPiece{mapping->first, mapping->second.bytes, *std::move(descriptor)};
  });
}

Result<PhysicalHandle> MemoryDevice::import_handle(const Descriptor& descriptor,
                                                   std::size_t bytes) {
  SNUGFIT_TRY(check_whole_pages(bytes));
  return context_.run([&](const Driver& cu) -> Result<PhysicalHandle> {
    CUmemGenericAllocationHandle handle = 0;
    SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemImportFromShareableHandle, &handle,
                           to_pointer(static_cast<Address>(descriptor.number())),
                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    return PhysicalHandle{handle, bytes};
  });
}

Result<Address> MemoryDevice::map_imported(std::span<const PhysicalHandle> handles) {
  const std::size_t bytes = sum_of(handles);
  const Result<void*> base = reserve(bytes);
  if (!base) return base.error();
  const Address begin = to_address(*base);
  std::size_t mapped = 0;
  ScopeExit undo([&] {
    (void)catching([&] { return unmap_each(begin, handles.first(mapped)); });
    (void)catching([&] { return unreserve(*base, bytes); });
  });
  for (Address at = begin; mapped < handles.size(); at += handles[mapped++].bytes)
    SNUGFIT_TRY(do_map(to_pointer(at), handles[mapped]));
  SNUGFIT_TRY(do_grant_access(*base, bytes));
  undo.dismiss();
  return begin;
}

Status MemoryDevice::unmap_each(Address address, std::span<const PhysicalHandle> handles) {
  for (const PhysicalHandle& handle : handles)
    SNUGFIT_TRY(do_unmap(to_pointer(std::exchange(address, address + handle.bytes)), handle));
  return {};
}

Status MemoryDevice::unmap_imported(Address address, std::span<const PhysicalHandle> handles) {
  SNUGFIT_TRY(unmap_each(address, handles));
  return unreserve(to_pointer(address), sum_of(handles));
}

Result<Address> MemoryDevice::open_region(const RegionToken& token) {
  return context_.run([&](const Driver& cu) -> Result<Address> {
    CUdeviceptr address = 0;
    const CUresult opened = cu.cuIpcOpenMemHandle(&address, std::bit_cast<CUipcMemHandle>(token),
                                                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (opened == CUDA_ERROR_INVALID_CONTEXT) {
      return Error(ErrorCode::kUnsupported,
                   "the driver opens plain memory only in another process than its own, and there "
                   "in one context of each GPU");
    }
    SNUGFIT_TRY(cu.check(opened, "cuIpcOpenMemHandle"));
    return address;
  });
}

Status MemoryDevice::close_region(Address address) {
  return context_.run(
      [&](const Driver& cu) { return SNUGFIT_CU(cu, cuIpcCloseMemHandle, address); });
}

}  // namespace snugfit::detail::cuda
