#include "device/driver_books.hpp"

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

Error misuse(const std::string& what) { return Error(ErrorCode::kInvalidArgument, what); }

std::string handle_name(PhysicalHandle handle) {
  return "handle " + std::to_string(handle.value) + " of " + format_bytes(handle.bytes);
}

std::size_t length_of(std::size_t bytes) noexcept { return bytes; }
std::size_t length_of(PhysicalHandle handle) noexcept { return handle.bytes; }

/// How far the range that holds `address` goes on from there; 0 if none does.
template <typename Ranges>
std::size_t bytes_from(const Ranges& ranges, Address address) noexcept {
  auto range = ranges.upper_bound(address);
  if (range == ranges.begin()) return 0;
  --range;
  const std::size_t offset = address - range->first;
  const std::size_t length = length_of(range->second);
  return offset < length ? length - offset : 0;
}

template <typename Ranges>
bool overlaps(const Ranges& ranges, Address address, std::size_t bytes) noexcept {
  const auto next = ranges.upper_bound(address);
  return bytes_from(ranges, address) > 0 || (next != ranges.end() && next->first - address < bytes);
}

bool has_exactly(const DriverBooks::Ranges& ranges, Address address, std::size_t bytes) noexcept {
  const auto range = ranges.find(address);
  return range != ranges.end() && range->second == bytes;
}

}  // namespace

std::string format_range(Address address, std::size_t bytes) {
  return format_bytes(bytes) + " at " + format_address(to_pointer(address));
}

Status DriverBooks::check_room(std::size_t bytes) const {
  if (bytes <= free_bytes()) return {};
  return Error(ErrorCode::kOutOfMemory, "the device has " + format_bytes(free_bytes()) +
                                            " free, not " + format_bytes(bytes));
}

void DriverBooks::add_plain(Address address, std::size_t bytes) {
  plain_.emplace(address, bytes);
  physical_ += bytes;
}

Status DriverBooks::check_plain(Address address, std::size_t bytes) const {
  if (has_exactly(plain_, address, bytes)) return {};
  return misuse("the device has no allocation of " + format_range(address, bytes));
}

void DriverBooks::remove_plain(Address address) noexcept {
  physical_ -= plain_.extract(address).mapped();
}

Status DriverBooks::check_maps_pages() const {
  if (page_bytes_ != 0) return {};
  return Error(ErrorCode::kUnsupported, "page mapping is turned off on this device");
}

Status DriverBooks::check_whole_pages(std::size_t bytes) const {
  SNUGFIT_TRY(check_maps_pages());
  if (bytes != 0 && bytes % page_bytes_ == 0) return {};
  return misuse(std::to_string(bytes) + " bytes is not a positive multiple of the page size, " +
                format_bytes(page_bytes_));
}

void DriverBooks::add_reservation(Address address, std::size_t bytes) {
  reservations_.emplace(address, bytes);
  reserved_ += bytes;
}

Status DriverBooks::check_empty_reservation(Address address, std::size_t bytes) const {
  SNUGFIT_TRY(check_maps_pages());
  if (!has_exactly(reservations_, address, bytes)) {
    return misuse("the device has no reservation of " + format_range(address, bytes));
  }
  if (overlaps(mappings_, address, bytes)) {
    return misuse("the reservation of " + format_range(address, bytes) + " still has mappings");
  }
  return {};
}

void DriverBooks::remove_reservation(Address address) noexcept {
  reserved_ -= reservations_.extract(address).mapped();
}

Result<PhysicalHandle> DriverBooks::create_handle(std::size_t bytes) {
  SNUGFIT_TRY(check_whole_pages(bytes));
  SNUGFIT_TRY(check_room(bytes));
  handles_.emplace(last_handle_ + 1, Handle{bytes});
  physical_ += bytes;
  return PhysicalHandle{++last_handle_, bytes};
}

Status DriverBooks::check_handle(PhysicalHandle handle) const {
  SNUGFIT_TRY(check_maps_pages());
  const auto known = handles_.find(handle.value);
  if (known != handles_.end() && known->second.bytes == handle.bytes) return {};
  return misuse("the device has no " + handle_name(handle));
}

Status DriverBooks::release_handle(PhysicalHandle handle) {
  SNUGFIT_TRY(check_handle(handle));
  if (handles_[handle.value].mapped_at != 0)
    return misuse(handle_name(handle) + " is still mapped");
  handles_.erase(handle.value);
  physical_ -= handle.bytes;
  return {};
}

Status DriverBooks::check_gap(Address address, std::size_t bytes) const {
  if (address % page_bytes_ != 0 || bytes_from(reservations_, address) < bytes) {
    return misuse(format_range(address, bytes) + " is not whole pages of one reservation");
  }
  if (overlaps(mappings_, address, bytes)) {
    return misuse(format_range(address, bytes) + " overlaps a mapping");
  }
  return {};
}

Status DriverBooks::map(Address address, PhysicalHandle handle) {
  SNUGFIT_TRY(check_handle(handle));
  Address& mapped_at = handles_[handle.value].mapped_at;
  if (mapped_at != 0 && !maps_handles_twice_) {
    return misuse(handle_name(handle) + " is already mapped");
  }
  SNUGFIT_TRY(check_gap(address, handle.bytes));
  decltype(also_at_) added;
  if (mapped_at != 0) added.emplace(handle.value, address);
  mappings_.emplace(address, handle);
  also_at_.merge(added);
  if (mapped_at == 0) mapped_at = address;
  mapped_ += handle.bytes;
  return {};
}

Status DriverBooks::check_mapping(Address address, PhysicalHandle handle) const {
  SNUGFIT_TRY(check_handle(handle));
  const auto mapping = mappings_.find(address);
  if (mapping != mappings_.end() && mapping->second.value == handle.value) return {};
  return misuse(handle_name(handle) + " is not mapped at " + format_address(to_pointer(address)));
}

void DriverBooks::remove_mapping(Address address, PhysicalHandle handle) noexcept {
  Address& mapped_at = handles_.find(handle.value)->second.mapped_at;
  auto [other, end] = also_at_.equal_range(handle.value);
  if (mapped_at == address) {
    mapped_at = other != end ? other->second : 0;
  } else {
    while (other->second != address) ++other;
  }
  if (other != end) also_at_.erase(other);
  mappings_.erase(address);
  mapped_ -= handle.bytes;
}

void DriverBooks::move_mapping(Address from, Address to) noexcept {
  auto mapping = mappings_.extract(from);
  mapping.key() = handles_.find(mapping.mapped().value)->second.mapped_at = to;
  mappings_.insert(std::move(mapping));
}

bool DriverBooks::is_backed(Address address, std::size_t bytes) const noexcept {
  if (bytes_from(plain_, address) >= bytes) return true;
  for (std::size_t covered = 0; covered < bytes;) {
    const std::size_t run = bytes_from(mappings_, address + covered);
    if (run == 0) return false;
    covered += run;
  }
  return true;
}

}  // namespace snugfit::detail
