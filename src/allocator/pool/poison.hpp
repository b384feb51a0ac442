#pragma once

#include <cstddef>

#include "core/address.hpp"

#if defined(__SANITIZE_ADDRESS__)
#define SNUGFIT_ASAN 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define SNUGFIT_ASAN 1
#endif
#endif

#ifdef SNUGFIT_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace snugfit::detail {

/// Tells AddressSanitizer which bytes of the host pool are live. In other builds it is nothing.
class Poisoner {
 public:
  explicit Poisoner(bool enabled) noexcept : enabled_(enabled) {}

  void forbid([[maybe_unused]] Address address, [[maybe_unused]] std::size_t bytes) const noexcept {
#ifdef SNUGFIT_ASAN
    if (enabled_) __asan_poison_memory_region(to_pointer(address), bytes);
#endif
  }

  void allow([[maybe_unused]] Address address, [[maybe_unused]] std::size_t bytes) const noexcept {
#ifdef SNUGFIT_ASAN
    if (enabled_) __asan_unpoison_memory_region(to_pointer(address), bytes);
#endif
  }

 private:
  [[maybe_unused]] bool enabled_;
};

}  // namespace snugfit::detail
