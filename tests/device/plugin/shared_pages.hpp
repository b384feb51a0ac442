#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>

#include "core/status.hpp"
#include "device/driver_books.hpp"

namespace remote {

/// Page mapping in which the addresses of a handle do show the same bytes, as the host device's do
/// not. Each handle is a stretch of one sparse file in memory.
class SharedPages {
 public:
  using Handle = snugfit::PhysicalHandle;
  using Status = snugfit::Status;

  /// `addresses` makes the reservations, and gives the page size and the capacity.
  explicit SharedPages(snugfit::Device& addresses)
      : addresses_(addresses),
        books_({.total_bytes = addresses.info().total_bytes,
                .page_bytes = addresses.info().page_bytes,
                .maps_handles_twice = true}) {}
  ~SharedPages() { close(file_); }

  std::size_t used_bytes() {
    const std::lock_guard lock(mutex_);
    return books_.physical_bytes();
  }

  snugfit::Result<void*> reserve(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    snugfit::Result<void*> address = addresses_.reserve(bytes);
    if (address) books_.add_reservation(number(*address), bytes);
    return address;
  }

  Status unreserve(void* address, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_empty_reservation(number(address), bytes));
    books_.remove_reservation(number(address));
    return addresses_.unreserve(address, bytes);
  }

  snugfit::Result<Handle> create_handle(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    snugfit::Result<Handle> handle = books_.create_handle(bytes);
    if (handle) SNUGFIT_TRY(checked(ftruncate(file_, offset_of(*handle) + bytes) == 0));
    return handle;
  }

  Status release_handle(Handle handle) {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.release_handle(handle));
    constexpr int kDiscard = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    return checked(fallocate(file_, kDiscard, offset_of(handle), handle.bytes) == 0);
  }

  Status map(void* address, Handle handle) {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.map(number(address), handle));
    return checked(mmap(address, handle.bytes, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED,
                        file_, offset_of(handle)) == address);
  }

  Status unmap(void* address, Handle handle) {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_mapping(number(address), handle));
    books_.remove_mapping(number(address), handle);
    constexpr int kReserved = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return checked(mmap(address, handle.bytes, PROT_NONE, kReserved, -1, 0) == address);
  }

 private:
  static std::uintptr_t number(void* address) { return snugfit::detail::to_address(address); }

  static Status checked(bool succeeded) {
    if (succeeded) return {};
    return snugfit::Error(snugfit::ErrorCode::kDeviceError, std::strerror(errno));
  }

  /// The books numbers handles upward, so the newest one ends the file.
  off_t offset_of(Handle handle) const {
    return static_cast<off_t>(handle.value * addresses_.info().total_bytes);
  }

  snugfit::Device& addresses_;
  const int file_ = memfd_create("remote pages", MFD_CLOEXEC);
  snugfit::detail::DriverBooks books_;
  std::mutex mutex_;
};

}  // namespace remote
