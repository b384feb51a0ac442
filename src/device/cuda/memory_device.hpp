#pragma once

#include <map>
#include <vector>

#include "device/cuda/stream_device.hpp"

namespace snugfit::detail::cuda {

/// Plain memory of the kind that info() names, and page mapping if it has a page size.
class MemoryDevice final : public StreamDevice {
 public:
  MemoryDevice(DeviceInfo info, Context context);

  CUdevice gpu() const noexcept { return context_.gpu(); }
  /// Lets `peer` reach this device's mappings, present and future, if the hardware can.
  Status grant_peer(CUdevice peer);

  Result<std::size_t> free_bytes() override;
  Result<void*> reserve(std::size_t bytes) override;
  Status unreserve(void* address, std::size_t bytes) override;
  Result<PhysicalHandle> create_handle(std::size_t bytes) override;
  Status release_handle(PhysicalHandle handle) override;

 private:
  Result<void*> do_allocate(std::size_t bytes) override;
  Status do_deallocate(void* address, std::size_t bytes) override;
  Status do_map(void* address, PhysicalHandle handle) override;
  Status do_grant_access(void* address, std::size_t bytes) override;
  Status do_unmap(void* address, PhysicalHandle handle) override;

  Status check_whole_pages(std::size_t bytes) const;

  std::vector<CUmemAccessDesc> access_;          // This GPU, then its peers.
  std::map<CUdeviceptr, std::size_t> mappings_;  // For peers that are opened later.
  ForkSafeMutex mapping_mutex_{LockRank::kDevice};
};

/// What a physical handle of `gpu` is made with.
CUmemAllocationProp handle_properties(CUdevice gpu) noexcept;

}  // namespace snugfit::detail::cuda
