#include "snugfit/memory_resource.hpp"

#include <algorithm>

#include "core/status.hpp"

namespace snugfit {

Result<MemoryResource> MemoryResource::create(std::shared_ptr<Allocator> allocator) noexcept {
  return detail::catching([&]() -> Result<MemoryResource> {
    if (!allocator) {
      return Error(ErrorCode::kInvalidArgument, "a memory resource needs an allocator, not null");
    }
    const DeviceInfo& device = allocator->device()->info();
    if (device.host_accessible) return MemoryResource(std::move(allocator));
    return Error(ErrorCode::kUnsupported, "the host cannot address the memory of " + device.name);
  });
}

void* MemoryResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  // A resource never returns null, even for zero bytes.
  const Result<void*> block =
      allocator_->allocate(std::max<std::size_t>(bytes, 1), {.alignment = alignment});
  if (!block) throw AllocationError(block.error());
  return *block;
}

void MemoryResource::do_deallocate(void* pointer, std::size_t, std::size_t) {
  (void)allocator_->deallocate(pointer);  // Called from destructors, so it must not throw.
}

bool MemoryResource::do_is_equal(const std::pmr::memory_resource& other) const noexcept {
  const auto* const resource = dynamic_cast<const MemoryResource*>(&other);
  return resource != nullptr && resource->allocator_ == allocator_;
}

}  // namespace snugfit
