#pragma once

#include <c10/cuda/CUDAAllocatorConfig.h>

#include <array>
#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "torch_gpu.hpp"

namespace snugfit::hooks {

/// The process's GPUs. Each is opened at its first use, as that makes a context, which costs
/// memory.
class Gpus {
 public:
  Gpus(OpenClient open_client, caching::CUDAAllocator& native, History& history)
      : open_client_(open_client), native_(native), history_(history) {}

  /// Null until it has been opened.
  Gpu* find(DeviceIndex index) const {
    TORCH_CHECK(index >= 0 && index < c10::cuda::device_count(), "Invalid device argument ",
                static_cast<int>(index));
    return gpus_[index];
  }

  Gpu& open(DeviceIndex index) {
    if (Gpu* const gpu = find(index)) return *gpu;
    const std::lock_guard lock(opening_);
    if (gpus_[index] == nullptr) {
      Client& client = *checked(open_client_("torch", "cuda:" + std::to_string(index)));
      auto* const gpu = new Gpu(index, client, native_, history_);
      const double fraction = caching::CUDAAllocatorConfig::per_process_memory_fraction();
      if (fraction < 1) gpu->set_fraction(fraction);
      gpus_[index] = gpu;
    }
    return *gpus_[index];
  }

  std::vector<Gpu*> opened() const {
    std::vector<Gpu*> opened;
    for (Gpu* const gpu : gpus_) {
      if (gpu != nullptr) opened.push_back(gpu);
    }
    return opened;
  }

  void free(void* address) {
    for (Gpu* const gpu : gpus_) {
      if (gpu != nullptr && gpu->free(address)) return;
    }
    TORCH_CHECK(false, "invalid device pointer: ", address);
  }

  struct Found {
    Gpu* gpu;
    Gpu::Block block;
  };

  /// The live block that starts at `address`.
  std::optional<Found> find_block(const void* address) const {
    for (Gpu* const gpu : gpus_) {
      if (gpu == nullptr) continue;
      if (std::optional<Gpu::Block> block = gpu->find(address))
        return Found{gpu, *std::move(block)};
    }
    return std::nullopt;
  }

  Found block_at(const void* address) const {
    std::optional<Found> found = find_block(address);
    TORCH_CHECK(found, "invalid device pointer: ", address);
    return *std::move(found);
  }

 private:
  const OpenClient open_client_;
  caching::CUDAAllocator& native_;
  History& history_;
  std::mutex opening_;
  std::array<std::atomic<Gpu*>, C10_COMPILE_TIME_MAX_GPUS> gpus_{};
};

}  // namespace snugfit::hooks
