#pragma once

#include <memory>
#include <string>
#include <vector>

#include "snugfit/allocator.hpp"
#include "support/devices.hpp"

namespace snugfit::test {

/// Hands out the offsets it is given in turn, within one region, and knows nothing of streams.
class ScriptedAllocator : public Allocator {
 public:
  ScriptedAllocator(std::shared_ptr<Device> device, void* region, std::vector<std::size_t> offsets)
      : device_(std::move(device)), region_(region), offsets_(std::move(offsets)) {}

  Status record_use(void*, const StreamRef&) noexcept override { return {}; }
  const std::string& name() const noexcept override { return device_->info().name; }
  const std::shared_ptr<Device>& device() const noexcept override { return device_; }
  Result<BlockInfo> block_info(const void*) const noexcept override { return BlockInfo{}; }
  Stats stats() const noexcept override { return {}; }
  void reset_peaks() noexcept override {}
  Result<Snapshot> snapshot() const noexcept override { return Snapshot{}; }
  Status check_invariants() const noexcept override { return {}; }

 protected:
  Result<void*> do_allocate(std::size_t, const AllocationOptions&) noexcept override {
    return advanced(region_, offsets_[next_++]);
  }
  Status do_deallocate(void*, const StreamRef&) noexcept override { return {}; }
  Result<std::size_t> do_trim(const TrimOptions&) noexcept override { return 0U; }

  std::shared_ptr<Device> device_;
  void* region_;
  std::vector<std::size_t> offsets_;
  std::size_t next_ = 0;
};

}  // namespace snugfit::test
