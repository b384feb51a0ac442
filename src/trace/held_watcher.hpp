#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// Follows an allocator's held bytes. Statistics cost too much to read after every request, so it
/// reads them only once the device has gained or lost memory.
class HeldWatcher {
 public:
  explicit HeldWatcher(const Allocator& allocator) : allocator_(allocator) {
    const auto note = [this](void*, std::size_t) { stale_ = true; };
    subscription_ = allocator.device()->observe({note, note});
  }

  /// The held bytes, unless they cannot have changed since the last call.
  std::optional<std::size_t> poll() noexcept {
    if (!stale_.load(std::memory_order_relaxed) || !stale_.exchange(false)) return std::nullopt;
    return allocator_.stats().held_bytes;
  }

 private:
  const Allocator& allocator_;
  std::atomic<bool> stale_{true};
  Subscription subscription_;
};

}  // namespace snugfit::detail
