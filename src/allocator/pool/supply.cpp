#include "allocator/pool/supply.hpp"

#include <vector>

#include "core/status.hpp"

namespace snugfit::detail {

Supply::Supply(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget)
    : device_(std::move(device)),
      budget_(std::move(budget)),
      poisoner_(device_->info().backend == "host") {}

Result<void*> Supply::reserve(std::size_t bytes) {
  ++driver_calls;
  return device_->reserve(bytes);
}

void Supply::unreserve(Range range) noexcept {
  ++driver_calls;
  (void)catching([&] { return device_->unreserve(to_pointer(range.begin), range.size()); });
}

template <typename Acquire>
Result<Supply::UnitNode> Supply::charged(std::size_t bytes, Acquire acquire) {
  Units scratch;
  UnitNode unit = scratch.extract(scratch.try_emplace(0).first);
  if (!budget_->try_take(bytes)) return UnitNode();
  ++driver_calls;
  if (const Status status = catching([&] { return acquire(unit); }); !status) {
    budget_->give_back(bytes);
    return status.error();
  }
  held_bytes += bytes;
  if (held_bytes > peak_held_bytes) peak_held_bytes = held_bytes.load();
  return unit;
}

void Supply::discharge(std::size_t bytes) noexcept {
  held_bytes -= bytes;
  budget_->give_back(bytes);
}

Result<Supply::UnitNode> Supply::allocate_region(std::size_t bytes) {
  return charged(bytes, [&](UnitNode& unit) -> Status {
    const Result<void*> address = device_->allocate(bytes);
    if (!address) return address.error();
    unit.key() = to_address(*address);
    unit.mapped().handle.bytes = bytes;
    poisoner_.forbid(unit.key(), bytes);
    return {};
  });
}

Result<Supply::UnitNode> Supply::create_handle(std::size_t bytes) {
  return charged(bytes, [&](UnitNode& unit) -> Status {
    const Result<PhysicalHandle> handle = device_->create_handle(bytes);
    if (!handle) return handle.error();
    unit.mapped().handle = *handle;
    return {};
  });
}

Status Supply::free_region(Address address, std::size_t bytes) noexcept {
  ++driver_calls;
  poisoner_.allow(address, bytes);
  SNUGFIT_TRY(device_->deallocate(to_pointer(address), bytes));
  discharge(bytes);
  return {};
}

Status Supply::map(Units::const_iterator first, Units::const_iterator end) {
  std::vector<PhysicalHandle> handles;
  for (auto unit = first; unit != end; ++unit) handles.push_back(unit->second.handle);
  std::uint64_t calls = 0;
  const Status status = device_->map(to_pointer(first->first), handles, &calls);
  driver_calls += calls;
  if (!status) return status;
  for (; first != end; ++first) poisoner_.forbid(first->first, first->second.handle.bytes);
  return {};
}

Status Supply::unmap(Address address, PhysicalHandle handle) noexcept {
  ++driver_calls;
  poisoner_.allow(address, handle.bytes);
  return device_->unmap(to_pointer(address), handle);
}

Status Supply::unmap_to_spare(Address address, PhysicalHandle handle) {
  Units spare;
  spare[0].handle = handle;
  SNUGFIT_TRY(unmap(address, handle));
  add_spare(spare.extract(0));
  return {};
}

void Supply::add_spare(UnitNode unit) noexcept {
  unit.key() = unit.mapped().handle.bytes;
  spare_bytes_ += unit.key();
  spares_.insert(std::move(unit));
}

Supply::UnitNode Supply::take_spare(std::size_t at_most) noexcept {
  auto found = spares_.upper_bound(at_most);
  if (found == spares_.begin()) return {};
  spare_bytes_ -= (--found)->first;
  return spares_.extract(found);
}

Status Supply::release_spares(std::size_t bytes) noexcept {
  for (std::size_t released = 0; released < bytes && !spares_.empty();) {
    // One that covers the rest, if there is one: that is a single call.
    auto spare = spares_.lower_bound(bytes - released);
    if (spare == spares_.end()) --spare;
    const PhysicalHandle handle = spare->second.handle;
    ++driver_calls;
    SNUGFIT_TRY(catching([&] { return device_->release_handle(handle); }));
    spares_.erase(spare);
    spare_bytes_ -= handle.bytes;
    discharge(handle.bytes);
    released += handle.bytes;
  }
  return {};
}

}  // namespace snugfit::detail
