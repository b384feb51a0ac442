#pragma once

#include <cstddef>
#include <cstdint>

namespace snugfit::detail {

using Address = std::uintptr_t;

inline Address to_address(const void* pointer) noexcept {
  return reinterpret_cast<Address>(pointer);
}
inline void* to_pointer(Address address) noexcept { return reinterpret_cast<void*>(address); }

/// 0 where the difference would be negative.
constexpr std::size_t minus(std::size_t from, std::size_t bytes) noexcept {
  return from > bytes ? from - bytes : 0;
}

/// `alignment` is a power of two.
constexpr std::size_t align_up(std::size_t value, std::size_t alignment) noexcept {
  return (value + alignment - 1) & ~(alignment - 1);
}

/// `unit` is any positive number.
constexpr std::size_t round_down(std::size_t value, std::size_t unit) noexcept {
  return value / unit * unit;
}
constexpr std::size_t round_up(std::size_t value, std::size_t unit) noexcept {
  return round_down(value + unit - 1, unit);
}

}  // namespace snugfit::detail
