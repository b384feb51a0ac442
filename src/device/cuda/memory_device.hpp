#pragma once

#include <map>
#include <vector>

#include "device/cuda/handle_kind.hpp"
#include "device/cuda/stream_device.hpp"
#include "device/sharing.hpp"

namespace snugfit::detail::cuda {

/// Plain memory of the kind that info() names, and page mapping if it has a page size.
class MemoryDevice final : public StreamDevice, private Sharing {
 public:
  MemoryDevice(DeviceInfo info, Context context, HandleKind handle_kind, std::string identity);

  CUdevice gpu() const noexcept { return context_.gpu(); }
  /// Lets `peer` reach this device's mappings, present and future, if the hardware can.
  Status grant_peer(CUdevice peer);

  Result<std::size_t> free_bytes() override;
  Result<void*> reserve(std::size_t bytes) override;
  Status unreserve(void* address, std::size_t bytes) override;
  Result<PhysicalHandle> create_handle(std::size_t bytes) override;
  Status release_handle(PhysicalHandle handle) override;
  Sharing* sharing() noexcept override;

 private:
  Result<void*> do_allocate(std::size_t bytes) override;
  Status do_deallocate(void* address, std::size_t bytes) override;
  Status do_map(void* address, PhysicalHandle handle) override;
  Status do_grant_access(void* address, std::size_t bytes) override;
  Status do_unmap(void* address, PhysicalHandle handle) override;

  Status check_whole_pages(std::size_t bytes) const;
  Result<CUmemAllocationProp> tried_handle_properties(const Driver& cu);

  // sharing.cpp
  const std::string& identity() const noexcept override { return identity_; }
  Result<ExportedPiece> export_piece(Address address) override;
  Result<PhysicalHandle> import_handle(const Descriptor& descriptor, std::size_t bytes) override;
  Result<Address> map_imported(std::span<const PhysicalHandle> handles) override;
  Status unmap_imported(Address address, std::span<const PhysicalHandle> handles) override;
  Result<Address> open_region(const RegionToken& token) override;
  Status close_region(Address address) override;
  Status unmap_each(Address address, std::span<const PhysicalHandle> handles);

  const std::string identity_;
  HandleKind handle_kind_;                          // Under the mutex.
  std::vector<CUmemAccessDesc> access_;             // This GPU, then its peers.
  std::map<CUdeviceptr, PhysicalHandle> mappings_;  // For exports, and peers opened later.
  ForkSafeMutex mapping_mutex_{LockRank::kDevice};
};

}  // namespace snugfit::detail::cuda
