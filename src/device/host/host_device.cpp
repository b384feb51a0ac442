#include "snugfit/host_device.hpp"

#include <bit>

#include "core/status.hpp"
#include "device/driver_books.hpp"
#include "device/host/host_streams.hpp"
#include "device/host/system_memory.hpp"

namespace snugfit {
namespace detail {
namespace {

/// A handle is only a claim on the capacity: the kernel supplies pages when they are first touched.
/// Sharing real pages between mappings would take MAP_SHARED, and let a forked child write to them.
class Host final : public HostStreams {
 public:
  Host(const DeviceInfo& info, bool huge_pages)
      : HostStreams(info), huge_pages_(huge_pages), books_(info) {}

  ~Host() override {
    if (!finish_streams()) return;
    (void)catching([&]() -> Status {
      for (const auto& [address, bytes] : books_.plain()) {
        (void)free_plain(to_pointer(address), bytes);
      }
      for (const auto& [address, bytes] : books_.reservations()) {
        (void)release_addresses(to_pointer(address), bytes);
      }
      return {};
    });
  }

  Result<std::size_t> free_bytes() override {
    const std::lock_guard lock(mutex_);
    return books_.free_bytes();
  }

  Result<void*> reserve(std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_whole_pages(bytes));
    Result<void*> address = reserve_addresses(bytes, info().page_bytes);
    if (!address) return address;
    ScopeExit undo([&] { (void)release_addresses(*address, bytes); });
    books_.add_reservation(to_address(*address), bytes);
    undo.dismiss();
    return address;
  }

  Status unreserve(void* address, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_empty_reservation(to_address(address), bytes));
    SNUGFIT_TRY(release_addresses(address, bytes));
    books_.remove_reservation(to_address(address));
    return {};
  }

  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    return books_.create_handle(bytes);
  }

  Status release_handle(PhysicalHandle handle) override {
    const std::lock_guard lock(mutex_);
    return books_.release_handle(handle);
  }

  bool can_remap() const noexcept override { return info().page_bytes != 0; }

 private:
  Result<void*> do_allocate(std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_room(bytes));
    Result<void*> address = allocate_plain(bytes, huge_pages_);
    if (!address) return address;
    ScopeExit undo([&] { (void)free_plain(*address, bytes); });
    books_.add_plain(to_address(*address), bytes);
    undo.dismiss();
    return address;
  }

  Status do_deallocate(void* address, std::size_t bytes) override {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_plain(to_address(address), bytes));
    SNUGFIT_TRY(free_plain(address, bytes));
    books_.remove_plain(to_address(address));
    return {};
  }

  Status do_map(void* address, PhysicalHandle handle) override {
    const std::lock_guard lock(mutex_);
    return books_.map(to_address(address), handle);
  }

  Status do_grant_access(void* address, std::size_t bytes) override {
    return commit_pages(address, bytes, huge_pages_);
  }

  Status do_unmap(void* address, PhysicalHandle handle) override {
    const std::lock_guard lock(mutex_);
    SNUGFIT_TRY(books_.check_mapping(to_address(address), handle));
    SNUGFIT_TRY(decommit_pages(address, handle.bytes));
    books_.remove_mapping(to_address(address), handle);
    return {};
  }

  Status do_remap(void* from, void* to, std::span<const PhysicalHandle> handles) override {
    const std::lock_guard lock(mutex_);
    std::size_t bytes = 0;
    for (const PhysicalHandle& handle : handles) {
      SNUGFIT_TRY(books_.check_mapping(to_address(from) + bytes, handle));
      bytes += handle.bytes;
    }
    SNUGFIT_TRY(books_.check_gap(to_address(to), bytes));
    SNUGFIT_TRY(commit_pages(to, bytes, huge_pages_));
    std::size_t offset = 0;
    for (const PhysicalHandle& handle : handles) {
      const Address source = to_address(from) + offset;
      const Address target = to_address(to) + std::exchange(offset, offset + handle.bytes);
      move_pages(to_pointer(source), to_pointer(target), handle.bytes);
      books_.move_mapping(source, target);
    }
    // The pages have gone either way, and if this fails their old addresses only read as zeros.
    (void)catching([&] { return decommit_pages(from, bytes); });
    return {};
  }

  const bool huge_pages_;
  DriverBooks books_;
  ForkSafeMutex mutex_{LockRank::kDevice};
};

}  // namespace
}  // namespace detail

Result<std::shared_ptr<HostDevice>> HostDevice::create(const HostDeviceOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<HostDevice>> {
    const std::size_t system_page = detail::system_page_bytes();
    const std::size_t page = options.page_bytes;
    if (!std::has_single_bit(page) || page < system_page || page > kGiB) {
      return Error(ErrorCode::kInvalidArgument,
                   "the host's page size must be a power of two from " + format_bytes(system_page) +
                       " to 1 GiB, not " + std::to_string(page));
    }
    const std::size_t capacity = options.capacity_bytes;
    const DeviceInfo info{.name = "host",
                          .description = "host memory",
                          .backend = "host",
                          .memory_type = MemoryType::kPageableHost,
                          .total_bytes = capacity != 0 ? capacity : detail::system_memory_bytes(),
                          .page_bytes = options.map_pages ? page : 0,
                          .plain_alignment = system_page,
                          .host_accessible = true,
                          .has_copies = true,
                          .has_streams = true,
                          .survives_fork = true,
                          .cheap_handles = true};
    return std::make_shared<detail::Host>(info, options.huge_pages);
  });
}

}  // namespace snugfit
