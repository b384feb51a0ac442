#include "snugfit/simulated_device.hpp"

#include <algorithm>
#include <bit>

#include "device/simulated/address_space.hpp"
#include "device/simulated/simulated_streams.hpp"

namespace snugfit {
namespace detail {
namespace {

constexpr int kOrdinals = 1024;
constexpr std::size_t kMemoryTypes = 4;

/// Each device has two windows of addresses, one for plain memory and one for reservations. They
/// lie above all real addresses, so that dereferencing one faults.
Address window(const DeviceInfo& info, std::size_t which) {
  const std::size_t device = static_cast<std::size_t>(info.ordinal) * kMemoryTypes +
                             static_cast<std::size_t>(info.memory_type);
  return (2 * device + which) * 2 * kMaxRequestBytes;
}

Error no_addresses(std::size_t bytes) {
  return Error(ErrorCode::kOutOfMemory, "the device has no addresses for " + format_bytes(bytes));
}

class Simulated final : public SimulatedStreams {
 public:
  Simulated(const DeviceInfo& info, const SimulatedDeviceOptions& options)
      : SimulatedStreams(info),
        address_space_bytes_(std::min(options.address_space_bytes, kMaxRequestBytes)),
        plain_addresses_(window(info, 0), kMaxRequestBytes, info.plain_alignment),
        page_addresses_(window(info, 1), kMaxRequestBytes, options.page_bytes) {}

  std::uint64_t calls(Calls kinds) const noexcept override {
    const auto locked = lock();
    return log_.count(kinds);
  }

  SimulatedUsage usage() const noexcept override {
    const auto locked = lock();
    return {.physical_bytes = books_.physical_bytes(),
            .peak_physical_bytes = peak_bytes_,
            .reserved_bytes = books_.reserved_bytes(),
            .mapped_bytes = books_.mapped_bytes(),
            .streams = stream_count(),
            .events = event_count()};
  }

  std::vector<std::string> violations() const override {
    const auto locked = lock();
    return log_.violations();
  }

  void inject(const Fault& fault) noexcept override {
    const auto locked = lock();
    log_.replace_fault(fault);
  }

  std::uint64_t clear_fault() noexcept override {
    const auto locked = lock();
    return log_.replace_fault({.times = 0});
  }

  Status set_neighbour_bytes(std::size_t bytes) noexcept override {
    const auto locked = lock();
    if (bytes > info().total_bytes - books_.physical_bytes()) {
      return Error(ErrorCode::kOutOfMemory, "the device has too little free for the neighbour");
    }
    books_.set_capacity(info().total_bytes - bytes);
    return {};
  }

  Result<std::size_t> free_bytes() override {
    return call(Calls::kQueryFreeBytes, [&] { return Result<std::size_t>(books_.free_bytes()); });
  }

  Result<void*> reserve(std::size_t bytes) override {
    return call(Calls::kReserve, [&]() -> Result<void*> {
      SNUGFIT_TRY(books_.check_whole_pages(bytes));
      if (bytes > address_space_bytes_ - books_.reserved_bytes()) return no_addresses(bytes);
      const std::optional<Address> address = page_addresses_.take(bytes);
      if (!address) return no_addresses(bytes);
      books_.add_reservation(*address, bytes);
      return to_pointer(*address);
    });
  }

  Status unreserve(void* address, std::size_t bytes) override {
    return call(Calls::kUnreserve, [&]() -> Status {
      SNUGFIT_TRY(books_.check_empty_reservation(to_address(address), bytes));
      books_.remove_reservation(to_address(address));
      page_addresses_.give_back(to_address(address), bytes);
      return {};
    });
  }

  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    return call(Calls::kCreateHandle, [&]() -> Result<PhysicalHandle> {
      SNUGFIT_TRY(check_not_too_large(bytes));
      Result<PhysicalHandle> handle = books_.create_handle(bytes);
      note_peak();
      return handle;
    });
  }

  Status release_handle(PhysicalHandle handle) override {
    return call(Calls::kReleaseHandle, [&] { return books_.release_handle(handle); });
  }

 private:
  Result<void*> do_allocate(std::size_t bytes) override {
    return call(Calls::kAllocate, [&]() -> Result<void*> {
      SNUGFIT_TRY(books_.check_room(bytes));
      const std::optional<Address> address = plain_addresses_.take(bytes);
      if (!address) return no_addresses(bytes);
      books_.add_plain(*address, bytes);
      note_peak();
      return to_pointer(*address);
    });
  }

  Status do_deallocate(void* address, std::size_t bytes) override {
    return call(Calls::kDeallocate, [&]() -> Status {
      SNUGFIT_TRY(books_.check_plain(to_address(address), bytes));
      check_no_work_on(address, bytes);
      books_.remove_plain(to_address(address));
      plain_addresses_.give_back(to_address(address), bytes);
      return {};
    });
  }

  Status do_map(void* address, PhysicalHandle handle) override {
    return call(Calls::kMap, [&] { return books_.map(to_address(address), handle); });
  }

  Status do_grant_access(void*, std::size_t) override {
    return call(Calls::kGrantAccess, [] { return Status(); });
  }

  Status do_unmap(void* address, PhysicalHandle handle) override {
    return call(Calls::kUnmap, [&]() -> Status {
      SNUGFIT_TRY(books_.check_mapping(to_address(address), handle));
      check_no_work_on(address, handle.bytes);
      books_.remove_mapping(to_address(address), handle);
      return {};
    });
  }

  void note_peak() noexcept { peak_bytes_ = std::max(peak_bytes_, books_.physical_bytes()); }

  const std::size_t address_space_bytes_;
  InventedAddresses plain_addresses_;
  InventedAddresses page_addresses_;
  std::size_t peak_bytes_ = 0;
};

Status check_options(const SimulatedDeviceOptions& options) {
  const auto refuse = [](const std::string& rule, auto given) {
    return Error(ErrorCode::kInvalidArgument,
                 "a simulated device's " + rule + ", not " + std::to_string(given));
  };
  if (options.capacity_bytes == 0 || options.capacity_bytes > kMaxRequestBytes) {
    return refuse("capacity must be from 1 byte to 128 TiB", options.capacity_bytes);
  }
  const std::size_t page = options.page_bytes;
  if (page == 0 || page % kMinAlignment != 0 || page > kMaxRequestBytes) {
    return refuse("page size must be a multiple of 256 from 256 bytes to 128 TiB", page);
  }
  const std::size_t alignment = options.block_alignment;
  if (!std::has_single_bit(alignment) || alignment < kMinAlignment ||
      alignment > kMaxBlockAlignment || page % alignment != 0) {
    return refuse(
        "block alignment must be a power of two from 256 bytes to 64 KiB that divides a page",
        alignment);
  }
  const std::size_t largest = options.largest_allocation_bytes;
  if (largest != 0 && largest < (options.map_pages ? page : alignment)) {
    return refuse("largest allocation must hold a page, or without pages a block", largest);
  }
  if (options.ordinal < 0 || options.ordinal >= kOrdinals) {
    return refuse("ordinal must be from 0 to 1023", options.ordinal);
  }
  if (options.memory_type < MemoryType::kDevice || options.memory_type > MemoryType::kUnified) {
    return refuse("memory type must be from 1 to 4", static_cast<int>(options.memory_type));
  }
  return {};
}

}  // namespace
}  // namespace detail

Result<std::shared_ptr<SimulatedDevice>> SimulatedDevice::create(
    const SimulatedDeviceOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<SimulatedDevice>> {
    SNUGFIT_TRY(detail::check_options(options));
    const DeviceInfo info{.name = "simulated:" + std::to_string(options.ordinal),
                          .description = "a simulated device with no real memory",
                          .backend = "simulated",
                          .ordinal = options.ordinal,
                          .memory_type = options.memory_type,
                          .total_bytes = options.capacity_bytes,
                          .page_bytes = options.map_pages ? options.page_bytes : 0,
                          .plain_alignment = options.block_alignment,
                          .has_streams = true,
                          .survives_fork = true,
                          .has_default_stream = options.has_default_stream,
                          .maps_handles_twice = options.map_pages && options.maps_handles_twice,
                          .block_alignment = options.block_alignment,
                          .largest_allocation_bytes = options.largest_allocation_bytes};
    return std::make_shared<detail::Simulated>(info, options);
  });
}

}  // namespace snugfit
