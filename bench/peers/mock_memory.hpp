#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "harness/contender.hpp"

namespace snugfit::bench {

/// The device behind the peers: invented addresses, a capacity, and a count of calls.
class MockMemory {
 public:
  explicit MockMemory(std::size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Returns 0 if the bytes do not fit.
  std::uintptr_t take(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    ++use_.memory_calls;
    if (bytes > capacity_bytes_ - held_bytes_) return 0;
    held_bytes_ += bytes;
    use_.peak_held_bytes = std::max(use_.peak_held_bytes, held_bytes_);
    const std::uintptr_t address = invent_address(bytes);
    sizes_[address] = bytes;
    return address;
  }

  void give_back(std::uintptr_t address) {
    const std::lock_guard lock(mutex_);
    ++use_.memory_calls;
    held_bytes_ -= sizes_.at(address);
    sizes_.erase(address);
  }

  std::uintptr_t reserve(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    ++use_.memory_calls;
    return invent_address(bytes);
  }

  void count(std::uint64_t DriverUse::*counter) {
    const std::lock_guard lock(mutex_);
    ++(use_.*counter);
  }

  std::size_t capacity_bytes() const { return capacity_bytes_; }
  std::size_t free_bytes() const {
    const std::lock_guard lock(mutex_);
    return capacity_bytes_ - held_bytes_;
  }
  DriverUse use() const {
    const std::lock_guard lock(mutex_);
    return use_;
  }

 private:
  static constexpr std::size_t kPageBytes = std::size_t{2} << 20;

  std::uintptr_t invent_address(std::size_t bytes) {
    const std::uintptr_t address = next_address_;
    next_address_ += (bytes + kPageBytes - 1) / kPageBytes * kPageBytes;
    return address;
  }

  const std::size_t capacity_bytes_;
  mutable std::mutex mutex_;
  std::size_t held_bytes_ = 0;
  std::uintptr_t next_address_ = std::uintptr_t{1} << 40;
  std::unordered_map<std::uintptr_t, std::size_t> sizes_;
  DriverUse use_;
};

/// Defined by the mock CUDA runtime: gives it its one device.
MockMemory& install_mock_cuda_device(std::size_t capacity_bytes);

}  // namespace snugfit::bench
