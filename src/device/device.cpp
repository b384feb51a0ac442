#include "snugfit/device.hpp"

#include <variant>

#include "core/address.hpp"
#include "core/status.hpp"
#include "device/captures.hpp"
#include "device/known_streams.hpp"
#include "device/pressure_listeners.hpp"

namespace snugfit {

using detail::catching;
using detail::to_address;
using detail::to_pointer;

struct Device::Callbacks {
  using Event = std::function<void(void*, std::size_t)> RegionObserver::*;
  using Memory = std::variant<std::size_t, PhysicalHandle>;  // A plain region is only a size.

  void tell(Event event, void* address, Memory memory) noexcept {
    const auto detail =
        event == &RegionObserver::acquired ? &RegionObserver::mapped : &RegionObserver::unmapping;
    const auto* const handle = std::get_if<PhysicalHandle>(&memory);
    const std::size_t bytes =
        handle != nullptr ? handle->bytes : *std::get_if<std::size_t>(&memory);
    observers.visit([&](const RegionObserver& observer) {
      if (handle != nullptr && observer.*detail) {
        (observer.*detail)(address, *handle);
      } else if (observer.*event) {
        (observer.*event)(address, bytes);
      }
      return false;
    });
  }

  /// Observers hear first; if the memory then stays after all, they hear that too.
  template <typename Release>
  Status give_up(void* address, Memory memory, Release release) noexcept {
    tell(&RegionObserver::releasing, address, memory);
    Status status = catching(release);
    if (!status) tell(&RegionObserver::acquired, address, memory);
    return status;
  }

  detail::CallbackList<RegionObserver> observers;
  detail::PressureListeners pressure;
};

const char* to_string(MemoryType type) noexcept {
  switch (type) {
    case MemoryType::kDevice:
      return "device";
    case MemoryType::kPageableHost:
      return "pageable_host";
    case MemoryType::kPinnedHost:
      return "pinned_host";
    case MemoryType::kUnified:
      return "unified";
  }
  return "unknown";
}

Device::Device(DeviceInfo info)
    : info_(std::move(info)),
      callbacks_(std::make_shared<Callbacks>()),
      known_streams_(std::make_unique<detail::KnownStreams>()) {}

Device::~Device() = default;

Status Device::check_not_too_large(std::size_t bytes) const {
  const std::size_t largest = info_.largest_allocation_bytes;
  if (largest == 0 || bytes <= largest) return {};
  return Error(ErrorCode::kOutOfMemory, "one allocation on device " + info_.name +
                                            " may be at most " + format_bytes(largest));
}

Result<void*> Device::allocate(std::size_t bytes) noexcept {
  if (bytes == 0) return nullptr;
  if (bytes > kMaxRequestBytes) {
    return Error(ErrorCode::kSizeOverflow, "the size is larger than any address space");
  }
  Result<void*> address = catching([&]() -> Result<void*> {
    SNUGFIT_TRY(check_not_too_large(bytes));
    return do_allocate(bytes);
  });
  if (address) callbacks_->tell(&RegionObserver::acquired, *address, bytes);
  return address;
}

Status Device::deallocate(void* address, std::size_t bytes) noexcept {
  if (address == nullptr) return {};
  return callbacks_->give_up(address, bytes, [&] { return do_deallocate(address, bytes); });
}

Status Device::map(void* address, std::span<const PhysicalHandle> handles,
                   std::uint64_t* driver_calls) noexcept {
  std::uint64_t uncounted = 0;
  std::uint64_t& calls = driver_calls != nullptr ? *driver_calls : uncounted;
  std::size_t mapped = 0;
  detail::Address end = to_address(address);
  Status status = catching([&]() -> Status {
    for (; mapped < handles.size(); end += handles[mapped++].bytes) {
      ++calls;
      SNUGFIT_TRY(do_map(to_pointer(end), handles[mapped]));
    }
    if (mapped == 0) return {};
    ++calls;
    return do_grant_access(address, end - to_address(address));
  });
  detail::Address at = to_address(address);
  for (const PhysicalHandle& handle : handles.first(mapped)) {
    if (status) {
      callbacks_->tell(&RegionObserver::acquired, to_pointer(at), handle);
    } else {
      ++calls;
      (void)catching([&] { return do_unmap(to_pointer(at), handle); });
    }
    at += handle.bytes;
  }
  return status;
}

Status Device::unmap(void* address, PhysicalHandle handle) noexcept {
  return callbacks_->give_up(address, handle, [&] { return do_unmap(address, handle); });
}

Status Device::remap(void* from, void* to, std::span<const PhysicalHandle> handles) noexcept {
  const auto tell_of_each = [&](Callbacks::Event event, void* start) {
    detail::Address at = to_address(start);
    for (const PhysicalHandle& handle : handles) {
      callbacks_->tell(event, to_pointer(std::exchange(at, at + handle.bytes)), handle);
    }
  };
  tell_of_each(&RegionObserver::releasing, from);
  Status status = catching([&] { return do_remap(from, to, handles); });
  tell_of_each(&RegionObserver::acquired, status ? to : from);
  return status;
}

Subscription Device::observe(RegionObserver observer) {
  return detail::subscribe<RegionObserver>({callbacks_, &callbacks_->observers},
                                           std::move(observer));
}

detail::KnownStreams& detail::known_streams_of(Device& device) noexcept {
  return *device.known_streams_;
}

std::shared_ptr<detail::PressureListeners> detail::pressure_listeners_of(
    const Device& device) noexcept {
  return {device.callbacks_, &device.callbacks_->pressure};
}

detail::Sharing* detail::sharing_if_any(Device& device) noexcept { return device.sharing(); }

Subscription Device::on_pressure(PressureCallback callback) {
  const auto evict = [callback = std::move(callback)](const Pressure& pressure) {
    if (callback) callback(pressure.shortfall_bytes);
  };
  return detail::subscribe<detail::Cache>({callbacks_, &callbacks_->pressure.caches}, {evict});
}

bool Device::relieve_pressure(std::size_t bytes, const std::function<bool()>& satisfied) {
  const detail::PressureListeners::Round round;
  if (round.is_nested()) return false;
  const auto ask_allocator = [&](const detail::Offer& offer) {
    offer.give_back({bytes});
    return satisfied();
  };
  const auto ask_cache = [&](const detail::Cache& cache) {
    cache.ask({.allocator = "", .requested_bytes = bytes, .shortfall_bytes = bytes});
    return satisfied() || (cache.owner_id != 0 && callbacks_->pressure.offers.visit(ask_allocator));
  };
  return callbacks_->pressure.offers.visit(ask_allocator) ||
         callbacks_->pressure.caches.visit(ask_cache);
}

Status Device::synchronize() noexcept {
  return catching([&]() -> Status {
    const detail::WholeDeviceCall call;
    SNUGFIT_TRY(call.allowed_on(*this));
    if (detail::is_unannounced_capture_on(*this)) return detail::capture_forbids_the_wait();
    const std::uint64_t number = known_streams_->begin_synchronization();
    SNUGFIT_TRY(do_synchronize());
    known_streams_->end_synchronization(number);
    return {};
  });
}

Result<NativeEvent> Device::record_device_event() noexcept {
  return catching([&]() -> Result<NativeEvent> {
    const detail::WholeDeviceCall call;
    SNUGFIT_TRY(call.allowed_on(*this));
    return do_record_device_event();
  });
}

std::atomic<int>& Device::active_captures() noexcept { return active_captures_; }

Error Device::unsupported(const char* ability) const {
  return Error(ErrorCode::kUnsupported, "device " + info_.name + " does not support " + ability);
}

Result<std::size_t> Device::free_bytes() { return unsupported("reporting its free memory"); }
Result<void*> Device::reserve(std::size_t) { return unsupported("page mapping"); }
Status Device::unreserve(void*, std::size_t) { return unsupported("page mapping"); }
Result<PhysicalHandle> Device::create_handle(std::size_t) { return unsupported("page mapping"); }
Status Device::release_handle(PhysicalHandle) { return unsupported("page mapping"); }
Status Device::do_map(void*, PhysicalHandle) { return unsupported("page mapping"); }
Status Device::do_grant_access(void*, std::size_t) { return {}; }
Status Device::do_unmap(void*, PhysicalHandle) { return unsupported("page mapping"); }
bool Device::can_remap() const noexcept { return false; }
Result<NativeStream> Device::create_stream() { return unsupported("streams"); }
Status Device::destroy_stream(NativeStream) { return unsupported("streams"); }
Result<bool> Device::stream_idle(NativeStream) { return unsupported("streams"); }
Status Device::synchronize_stream(NativeStream) { return unsupported("streams"); }
bool Device::is_default_stream(NativeStream) const noexcept { return false; }
bool Device::is_per_thread_stream(NativeStream) const noexcept { return false; }
bool Device::default_stream_waits_for(NativeStream) { return false; }
bool Device::refuses_dead_streams() const noexcept { return false; }
Result<bool> Device::is_capturing(NativeStream) { return false; }
std::optional<std::uint64_t> Device::stream_id(NativeStream) { return std::nullopt; }
bool Device::can_synchronize() const noexcept { return false; }
Status Device::do_synchronize() { return unsupported("waiting for all its streams"); }
Result<NativeEvent> Device::do_record_device_event() { return unsupported("device-wide events"); }
Result<std::shared_ptr<CapturedGraph>> Device::capture_on(NativeStream) { return nullptr; }
Result<NativeEvent> Device::record_event(NativeStream) { return unsupported("streams"); }
Result<bool> Device::event_done(NativeEvent) { return unsupported("streams"); }
Status Device::wait_event(NativeStream, NativeEvent) { return unsupported("streams"); }
Status Device::synchronize_event(NativeEvent) { return unsupported("streams"); }
void Device::release_event(NativeEvent) noexcept {}

Status Device::do_remap(void*, void*, std::span<const PhysicalHandle>) {
  return unsupported("moving pages with their contents");
}

Status Device::copy(void*, const void*, std::size_t, CopyKind, std::optional<NativeStream>) {
  return unsupported("copies");
}

Status Device::fill(void*, std::uint8_t, std::size_t, std::optional<NativeStream>) {
  return unsupported("fills");
}

}  // namespace snugfit
