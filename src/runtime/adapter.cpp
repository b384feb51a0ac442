#include "snugfit/adapter.hpp"

#include <string>

#include "core/status.hpp"

namespace snugfit {
namespace {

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

Result<OwningDeviceMemory> DeviceMemoryAllocator::allocate(int device_ordinal, std::int64_t size,
                                                           bool retry_on_failure,
                                                           MemorySpace memory_space) noexcept {
  return allocate_array<std::byte>(device_ordinal, size, retry_on_failure, memory_space);
}

AllocatorAdapter::AllocatorAdapter(std::shared_ptr<Allocator> allocator, const StreamRef& stream,
                                   std::optional<int> device_ordinal) noexcept
    : allocator_(std::move(allocator)),
      stream_(stream),
      ordinal_(device_ordinal.value_or(allocator_ ? allocator_->device()->info().ordinal : 0)) {}

Status AllocatorAdapter::check_device(int device_ordinal) const {
  if (!allocator_) return no_allocator();
  return device_ordinal == ordinal_ ? Status() : not_served(device_ordinal, {}, describe(*this));
}

Result<OwningDeviceMemory> AllocatorAdapter::do_allocate(int device_ordinal, std::size_t bytes,
                                                         bool retry_on_failure,
                                                         MemorySpace memory_space) noexcept {
  return catching([&]() -> Result<OwningDeviceMemory> {
    SNUGFIT_TRY(check_device(device_ordinal));
    if (memory_space && *memory_space != allocator_->memory_type()) {
      return not_served(device_ordinal, memory_space, describe(*this));
    }
    const Result<StreamRef> stream = stream_.for_allocation();
    if (!stream) return stream.error();
    const Result<void*> block =
        allocator_->allocate(bytes, {.stream = *stream, .retry_on_failure = retry_on_failure});
    if (!block) return block.error();
    return OwningDeviceMemory(allocator_, {static_cast<std::byte*>(*block), bytes}, *stream);
  });
}

Status AllocatorAdapter::deallocate(int device_ordinal, DeviceMemory<> memory) noexcept {
  return catching([&]() -> Status {
    SNUGFIT_TRY(check_device(device_ordinal));
    return allocator_->deallocate(memory.data(), stream_.for_free());
  });
}

Result<StreamRef> AllocatorAdapter::get_stream(int device_ordinal) const noexcept {
  return catching([&]() -> Result<StreamRef> {
    SNUGFIT_TRY(check_device(device_ordinal));
    Result<StreamRef> stream = stream_.for_allocation();
    if (!stream || !stream->is_none()) return stream;
    return Error(ErrorCode::kNotFound, "no stream was bound for " + describe(device_ordinal, {}));
  });
}

Result<MultiDeviceAdapter> MultiDeviceAdapter::create(
    std::vector<AllocatorAdapter> adapters) noexcept {
  return catching([&]() -> Result<MultiDeviceAdapter> {
    MultiDeviceAdapter multi;
    for (AllocatorAdapter& adapter : adapters) {
      if (!adapter.allocator()) return no_allocator();
      if (multi.route(adapter.device_ordinal(), adapter.allocator()->memory_type())) {
        return Error(ErrorCode::kInvalidArgument, "two allocators for " + describe(adapter));
      }
      multi.adapters_.push_back(std::move(adapter));
    }
    return multi;
  });
}

Result<std::size_t> MultiDeviceAdapter::route(int device_ordinal,
                                              MemorySpace memory_space) const noexcept {
  std::optional<std::size_t> first;
  for (std::size_t index = 0; index < adapters_.size(); ++index) {
    if (adapters_[index].device_ordinal() != device_ordinal) continue;
    const MemoryType type = adapters_[index].allocator()->memory_type();
    if (type == memory_space.value_or(MemoryType::kDevice)) return index;
    if (!first) first = index;
  }
  if (first && !memory_space) return *first;
  return catching([&]() -> Result<std::size_t> {
    std::string served;
    for (const AllocatorAdapter& adapter : adapters_) {
      served += (served.empty() ? "" : ", ") + describe(adapter);
    }
    return not_served(device_ordinal, memory_space, served.empty() ? "nothing" : served);
  });
}

Result<OwningDeviceMemory> MultiDeviceAdapter::do_allocate(int device_ordinal, std::size_t bytes,
                                                           bool retry_on_failure,
                                                           MemorySpace memory_space) noexcept {
  const Result<std::size_t> index = route(device_ordinal, memory_space);
  if (!index) return index.error();
  Result<OwningDeviceMemory> buffer = adapters_[*index].allocate(
      device_ordinal, static_cast<std::int64_t>(bytes), retry_on_failure);
  if (!buffer || *index == *route(device_ordinal, {})) return buffer;
  // Callers queue their work on get_stream(), whichever space a buffer is in.
  const Result<StreamRef> usual = get_stream(device_ordinal);
  if (usual && !usual->is_bare()) SNUGFIT_TRY(buffer->record_use(*usual));
  buffer->usual_stream_ = usual_handle_for(adapters_[*index]);
  return buffer;
}

detail::ForeignHandle MultiDeviceAdapter::usual_handle_for(
    const AllocatorAdapter& adapter) const noexcept {
  const AllocatorAdapter& usual = adapters_[*route(adapter.device_ordinal(), {})];
  const StreamRef stream = usual.stream_.for_free();
  if (&usual == &adapter || !stream.is_bare()) return {};
  return {usual.allocator()->device(), stream.native()};
}

Status MultiDeviceAdapter::deallocate(int device_ordinal, DeviceMemory<> memory) noexcept {
  const Result<std::size_t> usual = route(device_ordinal, {});
  if (!usual) return usual.error();
  // The allocators know their own blocks, so there is no table here to go stale.
  for (AllocatorAdapter& adapter : adapters_) {
    if (adapter.device_ordinal() == device_ordinal &&
        adapter.allocator()->block_info(memory.data())) {
      return usual_handle_for(adapter).free(*adapter.allocator(), memory.data(),
                                            adapter.stream_.for_free());
    }
  }
  if (memory.data() == nullptr) return {};
  for (const AllocatorAdapter& adapter : adapters_) {
    if (adapter.device_ordinal() != device_ordinal) continue;
    const Result<BlockInfo> known = adapter.allocator()->block_info(memory.data());
    if (!known && known.error().code() != ErrorCode::kForeignPointer) return known.error();
  }
  return adapters_[*usual].deallocate(device_ordinal, memory);
}

Result<StreamRef> MultiDeviceAdapter::get_stream(int device_ordinal) const noexcept {
  const Result<std::size_t> index = route(device_ordinal, {});
  if (!index) return index.error();
  return adapters_[*index].get_stream(device_ordinal);
}

}  // namespace snugfit
