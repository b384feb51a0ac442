#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <unordered_map>

#include "core/address.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// The books of a device that is its own driver: what it has handed out, and the rules for using
/// it. Each `check` changes nothing; the matching change assumes that it passed, and throws nothing
/// but std::bad_alloc. Not thread-safe.
class DriverBooks {
 public:
  using Ranges = std::map<Address, std::size_t>;

  explicit DriverBooks(const DeviceInfo& info) noexcept
      : capacity_(info.total_bytes),
        page_bytes_(info.page_bytes),
        maps_handles_twice_(info.maps_handles_twice) {}

  std::size_t physical_bytes() const noexcept { return physical_; }
  std::size_t reserved_bytes() const noexcept { return reserved_; }
  std::size_t mapped_bytes() const noexcept { return mapped_; }
  std::size_t free_bytes() const noexcept { return capacity_ - physical_; }
  const Ranges& plain() const noexcept { return plain_; }
  const Ranges& reservations() const noexcept { return reservations_; }
  /// At least physical_bytes().
  void set_capacity(std::size_t bytes) noexcept { capacity_ = bytes; }

  Status check_room(std::size_t bytes) const;
  void add_plain(Address address, std::size_t bytes);
  Status check_plain(Address address, std::size_t bytes) const;
  void remove_plain(Address address) noexcept;

  Status check_whole_pages(std::size_t bytes) const;
  void add_reservation(Address address, std::size_t bytes);
  Status check_empty_reservation(Address address, std::size_t bytes) const;
  void remove_reservation(Address address) noexcept;

  Result<PhysicalHandle> create_handle(std::size_t bytes);
  Status release_handle(PhysicalHandle handle);

  /// Whether these are whole pages of one reservation, with nothing mapped there.
  Status check_gap(Address address, std::size_t bytes) const;
  Status map(Address address, PhysicalHandle handle);
  Status check_mapping(Address address, PhysicalHandle handle) const;
  void remove_mapping(Address address, PhysicalHandle handle) noexcept;
  /// Of a handle that has one address.
  void move_mapping(Address from, Address to) noexcept;

  /// Whether one plain allocation, or an unbroken run of mappings, holds all these bytes.
  bool is_backed(Address address, std::size_t bytes) const noexcept;

  /// Whether `test(address, bytes)` holds for any other place where some of these bytes appear.
  template <typename Test>
  bool any_alias(Address address, std::size_t bytes, Test test) const {
    const Address end = address + bytes;
    auto mapping = mappings_.upper_bound(address);
    if (mapping != mappings_.begin()) --mapping;
    for (; mapping != mappings_.end() && mapping->first < end; ++mapping) {
      const auto& [start, handle] = *mapping;
      const Address from = std::max(address, start);
      const Address to = std::min(end, start + handle.bytes);
      if (from >= to) continue;
      const Address home = handles_.at(handle.value).mapped_at;
      const auto shows = [&, start = start](Address other) {
        return other != start && test(other + (from - start), to - from);
      };
      if (shows(home)) return true;
      for (auto [next, last] = also_at_.equal_range(handle.value); next != last; ++next) {
        if (shows(next->second)) return true;
      }
    }
    return false;
  }

 private:
  struct Handle {
    std::size_t bytes = 0;
    Address mapped_at = 0;
  };

  Status check_maps_pages() const;
  Status check_handle(PhysicalHandle handle) const;

  std::size_t capacity_;
  const std::size_t page_bytes_;
  const bool maps_handles_twice_;
  std::size_t physical_ = 0;
  std::size_t reserved_ = 0;
  std::size_t mapped_ = 0;
  std::uint64_t last_handle_ = 0;
  Ranges plain_;
  Ranges reservations_;
  std::map<Address, PhysicalHandle> mappings_;
  std::unordered_map<std::uint64_t, Handle> handles_;
  std::multimap<std::uint64_t, Address> also_at_;  // Few handles have a second address.
};

/// "2.00 MiB at 0x7f00c0000000".
std::string format_range(Address address, std::size_t bytes);

}  // namespace snugfit::detail
