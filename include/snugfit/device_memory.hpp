#pragma once

#include <cstddef>
#include <cstdint>

#include "snugfit/bytes.hpp"
#include "snugfit/result.hpp"

namespace snugfit {

namespace detail {
/// It is not negative, and an address space could hold that many elements.
constexpr bool is_array_count(std::int64_t count, std::size_t element_bytes) noexcept {
  return static_cast<std::uint64_t>(count) <= kMaxRequestBytes / element_bytes;
}
Error bad_array_count(std::int64_t count, std::size_t element_bytes) noexcept;
Status check_slice(std::int64_t offset, std::int64_t count, std::size_t size) noexcept;
Error bad_cast(const void* address, std::size_t bytes, std::size_t element_bytes,
               std::size_t alignment) noexcept;
}  // namespace detail

/// A view of elements in a device's memory. It owns nothing and never touches them.
template <typename T = std::byte>
class DeviceMemory {
 public:
  constexpr DeviceMemory() noexcept = default;
  constexpr DeviceMemory(T* data, std::size_t count) noexcept : data_(data), count_(count) {}
  constexpr operator DeviceMemory<const T>() const noexcept { return {data_, count_}; }

  constexpr T* data() const noexcept { return data_; }
  constexpr std::size_t size() const noexcept { return count_; }
  constexpr std::size_t size_bytes() const noexcept { return count_ * sizeof(T); }
  constexpr bool empty() const noexcept { return count_ == 0; }

  /// `count` elements from `offset`. The bounds are checked in every build.
  Result<DeviceMemory> slice(std::int64_t offset, std::int64_t count) const noexcept {
    const Status inside = detail::check_slice(offset, count, count_);
    if (!inside) return inside.error();
    return DeviceMemory(data_ + offset, static_cast<std::size_t>(count));
  }

  /// The same bytes as another type, which must divide them and suit their alignment.
  template <typename U>
  Result<DeviceMemory<U>> as() const noexcept {
    if (size_bytes() % sizeof(U) != 0 ||
        reinterpret_cast<std::uintptr_t>(data_) % alignof(U) != 0) {
      return detail::bad_cast(data_, size_bytes(), sizeof(U), alignof(U));
    }
    return DeviceMemory<U>(reinterpret_cast<U*>(data_), size_bytes() / sizeof(U));
  }

  friend constexpr bool operator==(const DeviceMemory&, const DeviceMemory&) noexcept = default;

 private:
  T* data_ = nullptr;
  std::size_t count_ = 0;
};

}  // namespace snugfit
