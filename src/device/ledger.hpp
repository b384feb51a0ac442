#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>

#include "core/address.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// The books of a device that is its own driver: what it has handed out, and the rules for using
/// it. Each `check` changes nothing; the matching change assumes that it passed, and throws nothing
/// but std::bad_alloc. Not thread-safe.
class Ledger {
 public:
  using Ranges = std::map<Address, std::size_t>;

  /// `page_bytes` is 0 for a device that maps none.
  Ledger(std::size_t capacity_bytes, std::size_t page_bytes) noexcept
      : capacity_(capacity_bytes), page_bytes_(page_bytes) {}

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

  Status map(Address address, PhysicalHandle handle);
  Status check_mapping(Address address, PhysicalHandle handle) const;
  void remove_mapping(Address address, PhysicalHandle handle) noexcept;

  /// Whether one plain allocation, or an unbroken run of mappings, holds all these bytes.
  bool is_backed(Address address, std::size_t bytes) const noexcept;

 private:
  struct Handle {
    std::size_t bytes = 0;
    Address mapped_at = 0;
  };

  Status check_maps_pages() const;
  Status check_handle(PhysicalHandle handle) const;

  std::size_t capacity_;
  const std::size_t page_bytes_;
  std::size_t physical_ = 0;
  std::size_t reserved_ = 0;
  std::size_t mapped_ = 0;
  std::uint64_t last_handle_ = 0;
  Ranges plain_;
  Ranges reservations_;
  Ranges mappings_;
  std::unordered_map<std::uint64_t, Handle> handles_;
};

/// "2.00 MiB at 0x7f00c0000000".
std::string format_range(Address address, std::size_t bytes);

}  // namespace snugfit::detail
