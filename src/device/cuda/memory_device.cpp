#include "device/cuda/memory_device.hpp"

#include <algorithm>

#include "core/address.hpp"

namespace snugfit::detail::cuda {
namespace {

/// For a call whose arguments are sound, where "invalid value" can only mean too large a size.
Status too_large_if_invalid(Status status) {
  if (status || status.error().code() != ErrorCode::kInvalidArgument) return status;
  return Error(ErrorCode::kOutOfMemory, status.error().message());
}

}  // namespace

MemoryDevice::MemoryDevice(DeviceInfo info, Context context, HandleKind handle_kind,
                           std::string identity)
    : StreamDevice(std::move(info), std::move(context)),
      identity_(std::move(identity)),
      handle_kind_(std::move(handle_kind)),
      access_{full_access(gpu())} {}

Result<std::size_t> MemoryDevice::free_bytes() {
  return context_.run([&](const Driver& cu) -> Result<std::size_t> {
    if (info().memory_type == MemoryType::kPinnedHost) return Device::free_bytes();
    std::size_t free = 0;
    std::size_t total = 0;
    SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemGetInfo, &free, &total));
    return free;
  });
}

Result<void*> MemoryDevice::do_allocate(std::size_t bytes) {
  return context_.run([&](const Driver& cu) -> Result<void*> {
    if (info().memory_type == MemoryType::kPinnedHost) {
      void* pinned = nullptr;
      constexpr unsigned kFlags = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP;
      SNUGFIT_TRY(too_large_if_invalid(SNUGFIT_CU(cu, cuMemHostAlloc, &pinned, bytes, kFlags)));
      return pinned;
    }
    CUdeviceptr address = 0;
    SNUGFIT_TRY(info().memory_type == MemoryType::kUnified
                    ? SNUGFIT_CU(cu, cuMemAllocManaged, &address, bytes, CU_MEM_ATTACH_GLOBAL)
                    : SNUGFIT_CU(cu, cuMemAlloc, &address, bytes));
    return to_pointer(address);
  });
}

Status MemoryDevice::do_deallocate(void* address, std::size_t) {
  return context_.run([&](const Driver& cu) {
    return info().memory_type == MemoryType::kPinnedHost
               ? SNUGFIT_CU(cu, cuMemFreeHost, address)
               : SNUGFIT_CU(cu, cuMemFree, to_device_pointer(address));
  });
}

// Also keeps a driver without the mapping calls from being asked for them.
Status MemoryDevice::check_whole_pages(std::size_t bytes) const {
  if (info().page_bytes == 0) {
    return Error(ErrorCode::kUnsupported,
                 "device " + info().name + " does not support page mapping: " + info().description);
  }
  if (bytes != 0 && bytes % info().page_bytes == 0) return {};
  return Error(ErrorCode::kInvalidArgument, std::to_string(bytes) +
                                                " bytes is no whole number of " +
                                                format_bytes(info().page_bytes) + " pages");
}

Result<void*> MemoryDevice::reserve(std::size_t bytes) {
  SNUGFIT_TRY(check_whole_pages(bytes));
  return context_.run([&](const Driver& cu) -> Result<void*> {
    CUdeviceptr address = 0;
    SNUGFIT_TRY(too_large_if_invalid(
        SNUGFIT_CU(cu, cuMemAddressReserve, &address, bytes, info().page_bytes, 0, 0)));
    return to_pointer(address);
  });
}

Status MemoryDevice::unreserve(void* address, std::size_t bytes) {
  SNUGFIT_TRY(check_whole_pages(bytes));
  return context_.run([&](const Driver& cu) {
    return SNUGFIT_CU(cu, cuMemAddressFree, to_device_pointer(address), bytes);
  });
}

/// A false claim that stood because the GPU was full would fail every request for good.
Result<CUmemAllocationProp> MemoryDevice::tried_handle_properties(const Driver& cu) {
  const std::lock_guard lock(mapping_mutex_);
  if (handle_kind_.is_untried) {
    Result<HandleKind> chosen = choose_handle_kind(cu, gpu());
    if (!chosen) return chosen.error();
    if (info().page_bytes % chosen->page_bytes == 0) handle_kind_ = *std::move(chosen);
  }
  return handle_kind_.properties;
}

Result<PhysicalHandle> MemoryDevice::create_handle(std::size_t bytes) {
  SNUGFIT_TRY(check_whole_pages(bytes));
  return context_.run([&](const Driver& cu) -> Result<PhysicalHandle> {
    const Result<CUmemAllocationProp> properties = tried_handle_properties(cu);
    if (!properties) return properties.error();
    CUmemGenericAllocationHandle handle = 0;
    SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemCreate, &handle, bytes, &*properties, 0));
    return PhysicalHandle{handle, bytes};
  });
}

Status MemoryDevice::release_handle(PhysicalHandle handle) {
  SNUGFIT_TRY(check_whole_pages(handle.bytes));
  return context_.run([&](const Driver& cu) { return SNUGFIT_CU(cu, cuMemRelease, handle.value); });
}

Status MemoryDevice::do_map(void* address, PhysicalHandle handle) {
  SNUGFIT_TRY(check_whole_pages(handle.bytes));
  return context_.run([&](const Driver& cu) -> Status {
    const std::lock_guard lock(mapping_mutex_);
    const auto entry = mappings_.emplace(to_device_pointer(address), handle);
    if (!entry.second) return Error(ErrorCode::kInvalidArgument, "the address is already mapped");
    Status status = SNUGFIT_CU(cu, cuMemMap, entry.first->first, handle.bytes, 0, handle.value, 0);
    if (!status) mappings_.erase(entry.first);
    return status;
  });
}

Status MemoryDevice::do_grant_access(void* address, std::size_t bytes) {
  return context_.run([&](const Driver& cu) {
    const std::lock_guard lock(mapping_mutex_);
    for (;; access_.pop_back()) {  // The newest peer goes if the hardware has no room for it.
      const CUresult result =
          cu.cuMemSetAccess(to_device_pointer(address), bytes, access_.data(), access_.size());
      if (result != CUDA_ERROR_TOO_MANY_PEERS || access_.size() == 1) {
        return cu.check(result, "cuMemSetAccess");
      }
    }
  });
}

Status MemoryDevice::do_unmap(void* address, PhysicalHandle handle) {
  SNUGFIT_TRY(check_whole_pages(handle.bytes));
  return context_.run([&](const Driver& cu) -> Status {
    const std::lock_guard lock(mapping_mutex_);
    SNUGFIT_TRY(SNUGFIT_CU(cu, cuMemUnmap, to_device_pointer(address), handle.bytes));
    mappings_.erase(to_device_pointer(address));
    return {};
  });
}

Status MemoryDevice::grant_peer(CUdevice peer) {
  if (info().page_bytes == 0) return {};
  return context_.run([&](const Driver& cu) -> Status {
    const std::lock_guard lock(mapping_mutex_);
    const auto is_peer = [&](const CUmemAccessDesc& known) { return known.location.id == peer; };
    if (std::any_of(access_.begin(), access_.end(), is_peer)) return {};
    int reachable = 0;
    SNUGFIT_TRY(SNUGFIT_CU(cu, cuDeviceCanAccessPeer, &reachable, peer, gpu()));
    if (reachable == 0) return {};
    const CUmemAccessDesc access = full_access(peer);
    for (const auto& [address, handle] : mappings_) {
      const CUresult result = cu.cuMemSetAccess(address, handle.bytes, &access, 1);
      if (result == CUDA_ERROR_TOO_MANY_PEERS) return {};
      SNUGFIT_TRY(cu.check(result, "cuMemSetAccess"));
    }
    access_.push_back(access);
    return {};
  });
}

}  // namespace snugfit::detail::cuda
