#include "snugfit/adapter.hpp"

#include <string>

#include "core/status.hpp"
#include "runtime/plain_request.hpp"

namespace snugfit {
namespace {

using detail::Binding;
using detail::BindingRef;
using detail::catching;

Error no_allocator() {
  return Error(ErrorCode::kInvalidArgument, "an adapter needs an allocator, not null");
}

std::string describe(int device_ordinal, MemorySpace space) {
  const std::string device = "device " + std::to_string(device_ordinal);
  return space ? std::string(to_string(*space)) + " memory of " + device : device;
}

std::string describe(const AllocatorAdapter& adapter) {
  return describe(adapter.device_ordinal(), adapter.allocator()->memory_type());
}

Error not_served(int device_ordinal, MemorySpace space, const std::string& served) {
  return Error(ErrorCode::kNotFound, "no allocator for " + describe(device_ordinal, space) +
                                         "; the adapter serves " + served);
}

}  // namespace

Result<OwningDeviceMemory> DeviceMemoryAllocator::do_allocate_with_options(
    int device_ordinal, std::size_t bytes, const AllocationOptions& options,
    MemorySpace memory_space) noexcept {
  AllocationOptions others = options;
  others.retry_on_failure = false;
  SNUGFIT_TRY(detail::check_plain(others, "DeviceMemoryAllocator"));
  return do_allocate(device_ordinal, bytes, options.retry_on_failure, memory_space);
}

const BindingRef* DeviceMemoryAllocator::binding_for(int, const MemorySpace&) const noexcept {
  return nullptr;
}

std::optional<std::size_t> DeviceMemoryAllocator::do_available_bytes(int) const noexcept {
  return std::nullopt;
}

AllocatorAdapter::AllocatorAdapter(std::shared_ptr<Allocator> allocator, const StreamRef& stream,
                                   std::optional<int> device_ordinal) noexcept
    : ordinal_(device_ordinal.value_or(allocator ? allocator->device()->info().ordinal : 0)),
      memory_type_(allocator ? allocator->memory_type() : MemoryType::kDevice),
      binding_(BindingRef::on_heap(std::move(allocator), stream)) {}

Error AllocatorAdapter::refusal(int device_ordinal,
                                const MemorySpace& memory_space) const noexcept {
  if (!allocator()) return no_allocator();
  const Status refused = catching(
      [&]() -> Status { return not_served(device_ordinal, memory_space, describe(*this)); });
  return refused.error();
}

Result<OwningDeviceMemory> AllocatorAdapter::do_allocate(int device_ordinal, std::size_t bytes,
                                                         bool retry_on_failure,
                                                         MemorySpace memory_space) noexcept {
  return allocate(device_ordinal, static_cast<std::int64_t>(bytes), retry_on_failure, memory_space);
}

/// Only what binding_for turned down gets here.
Result<OwningDeviceMemory> AllocatorAdapter::do_allocate_with_options(
    int device_ordinal, std::size_t, const AllocationOptions&, MemorySpace memory_space) noexcept {
  return refusal(device_ordinal, memory_space);
}

std::optional<std::size_t> AllocatorAdapter::do_available_bytes(int device_ordinal) const noexcept {
  return serves(device_ordinal) ? allocator()->available_bytes() : 0;
}

Status AllocatorAdapter::deallocate(int device_ordinal, DeviceMemory<> memory) noexcept {
  if (!serves(device_ordinal)) return refusal(device_ordinal);
  return binding_->deallocate(memory.data());
}

Result<StreamRef> AllocatorAdapter::get_stream(int device_ordinal) const noexcept {
  if (!serves(device_ordinal)) return refusal(device_ordinal);
  return catching([&]() -> Result<StreamRef> {
    Result<StreamRef> stream = binding_->stream.for_allocation();
    if (!stream || !stream->is_none()) return stream;
    return Error(ErrorCode::kNotFound, "no stream was bound for " + describe(device_ordinal, {}));
  });
}

Result<MultiDeviceAdapter> MultiDeviceAdapter::create(
    std::vector<AllocatorAdapter> adapters) noexcept {
  return catching([&]() -> Result<MultiDeviceAdapter> {
    MultiDeviceAdapter multi;
    std::vector<Route>& routes = multi.routes_;
    for (AllocatorAdapter& adapter : adapters) {
      if (!adapter.allocator()) return no_allocator();
      const MemoryType type = adapter.memory_type_;
      if (multi.find(adapter.ordinal_, type) != routes.size()) {
        return Error(ErrorCode::kInvalidArgument, "two allocators for " + describe(adapter));
      }
      const std::size_t usual = multi.find(adapter.ordinal_);
      const bool is_first = usual == routes.size();
      if (!is_first && type == MemoryType::kDevice) routes[usual].is_usual = false;
      routes.push_back({std::move(adapter), is_first || type == MemoryType::kDevice});
    }
    // A bare handle cannot be declared once and for all, as a Stream is, so each free names it.
    for (Route& route : routes) {
      const Binding& usual = *routes[multi.find(route.adapter.ordinal_)].adapter.binding_;
      if (route.is_usual || !usual.stream.ref().is_bare()) continue;
      BindingRef& own = route.adapter.binding_;
      const detail::ForeignHandle handle{usual.allocator->device(), usual.stream.ref().native()};
      own = BindingRef::on_heap(own->allocator, own->stream.ref(), &handle);
    }
    return multi;
  });
}

inline bool MultiDeviceAdapter::Route::serves(int device_ordinal,
                                              const MemorySpace& memory_space) const noexcept {
  return adapter.ordinal_ == device_ordinal &&
         (memory_space ? adapter.memory_type_ == *memory_space : is_usual);
}

std::size_t MultiDeviceAdapter::find(int device_ordinal,
                                     const MemorySpace& memory_space) const noexcept {
  std::size_t index = 0;
  while (index < routes_.size() && !routes_[index].serves(device_ordinal, memory_space)) ++index;
  return index;
}

Error MultiDeviceAdapter::refusal(int device_ordinal,
                                  const MemorySpace& memory_space) const noexcept {
  const Status refused = catching([&]() -> Status {
    std::string served;
    for (const Route& route : routes_) {
      served += (served.empty() ? "" : ", ") + describe(route.adapter);
    }
    return not_served(device_ordinal, memory_space, served.empty() ? "nothing" : served);
  });
  return refused.error();
}

const BindingRef* MultiDeviceAdapter::binding_for(int device_ordinal,
                                                  const MemorySpace& memory_space) const noexcept {
  for (const Route& route : routes_) {
    if (route.serves(device_ordinal, memory_space))
      return route.is_usual ? &route.adapter.binding_ : nullptr;
  }
  return nullptr;
}

Result<OwningDeviceMemory> MultiDeviceAdapter::do_allocate(int device_ordinal, std::size_t bytes,
                                                           bool retry_on_failure,
                                                           MemorySpace memory_space) noexcept {
  return allocate(device_ordinal, static_cast<std::int64_t>(bytes), retry_on_failure, memory_space);
}

/// Only what binding_for turned down gets here: another space than the usual one, or a mistake.
Result<OwningDeviceMemory> MultiDeviceAdapter::do_allocate_with_options(
    int device_ordinal, std::size_t bytes, const AllocationOptions& options,
    MemorySpace memory_space) noexcept {
  const std::size_t index = find(device_ordinal, memory_space);
  if (index == routes_.size()) return refusal(device_ordinal, memory_space);
  Result<OwningDeviceMemory> buffer =
      routes_[index].adapter.allocate(device_ordinal, static_cast<std::int64_t>(bytes), options);
  // Callers queue their work on get_stream(), whichever space a buffer is in.
  const StreamRef& usual = routes_[find(device_ordinal)].adapter.binding_->stream.for_free();
  if (buffer && detail::timeline_in(usual) != nullptr) SNUGFIT_TRY(buffer->record_use(usual));
  return buffer;
}

std::optional<std::size_t> MultiDeviceAdapter::do_available_bytes(
    int device_ordinal) const noexcept {
  const std::size_t usual = find(device_ordinal);
  return usual != routes_.size() ? routes_[usual].adapter.available_bytes(device_ordinal) : 0;
}

Status MultiDeviceAdapter::deallocate(int device_ordinal, DeviceMemory<> memory) noexcept {
  const std::size_t usual = find(device_ordinal);
  if (usual == routes_.size()) return refusal(device_ordinal);
  if (memory.data() == nullptr) return {};
  // The allocators know their own blocks, so there is no table here to go stale.
  Status verdict;
  for (Route& route : routes_) {
    if (route.adapter.ordinal_ != device_ordinal) continue;
    const Result<BlockInfo> known = route.adapter.allocator()->block_info(memory.data());
    if (known) return route.adapter.deallocate(device_ordinal, memory);
    if (verdict.ok() && known.error().code() != ErrorCode::kForeignPointer) verdict = known.error();
  }
  return verdict.ok() ? routes_[usual].adapter.deallocate(device_ordinal, memory) : verdict;
}

Result<StreamRef> MultiDeviceAdapter::get_stream(int device_ordinal) const noexcept {
  const std::size_t usual = find(device_ordinal);
  if (usual == routes_.size()) return refusal(device_ordinal);
  return routes_[usual].adapter.get_stream(device_ordinal);
}

}  // namespace snugfit
