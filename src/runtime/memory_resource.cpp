#include "snugfit/memory_resource.hpp"

#include <algorithm>
#include <bit>

#include "allocator/request.hpp"
#include "core/status.hpp"

namespace snugfit {

Result<MemoryResource> MemoryResource::create(std::shared_ptr<Allocator> allocator,
                                              const AllocationOptions& options) noexcept {
  return detail::catching([&]() -> Result<MemoryResource> {
    if (!allocator) {
      return Error(ErrorCode::kInvalidArgument, "a memory resource needs an allocator, not null");
    }
    SNUGFIT_TRY(detail::check_request(0, options.alignment));
    if (options.max_bytes != 0 || options.address != nullptr) {
      return Error(ErrorCode::kInvalidArgument,
                   "a memory resource takes no max_bytes or address, which describe one block");
    }
    const DeviceInfo& device = allocator->device()->info();
    if (device.host_accessible) return MemoryResource(std::move(allocator), options);
    return Error(ErrorCode::kUnsupported, "the host cannot address the memory of " + device.name);
  });
}

MemoryResource::MemoryResource(std::shared_ptr<Allocator> allocator,
                               const AllocationOptions& options) noexcept
    : allocator_(std::move(allocator)), stream_(options.stream), options_(options) {
  options_.alignment = std::max(options.alignment, kMinAlignment);
  // A container writes at once, and does not queue its writes behind the stream's work.
  if (!options.stream.is_none()) options_.synchronous = true;
}

void* MemoryResource::do_allocate(std::size_t bytes, std::size_t alignment) {
  if (stream_.has_died()) throw AllocationError(detail::BoundStream::death());
  AllocationOptions options = options_;
  // The allocator refuses an alignment that is no power of two.
  if (alignment > options.alignment || !std::has_single_bit(alignment))
    options.alignment = alignment;
  // A resource never returns null, even for zero bytes.
  const Result<void*> block = allocator_->allocate(std::max<std::size_t>(bytes, 1), options);
  if (!block) throw AllocationError(block.error());
  return *block;
}

void MemoryResource::do_deallocate(void* pointer, std::size_t, std::size_t) {
  // Called from destructors, so it must not throw.
  (void)allocator_->deallocate(pointer, stream_.for_free());
}

bool MemoryResource::do_is_equal(const std::pmr::memory_resource& other) const noexcept {
  const auto* const resource = dynamic_cast<const MemoryResource*>(&other);
  if (resource == nullptr || resource->allocator_ != allocator_) return false;
  const AllocationOptions& theirs = resource->options_;
  return theirs.stream == options_.stream && theirs.tag == options_.tag &&
         theirs.group == options_.group && theirs.alignment == options_.alignment &&
         theirs.shareable == options_.shareable;
}

}  // namespace snugfit
