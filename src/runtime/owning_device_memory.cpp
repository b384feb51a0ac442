#include "snugfit/owning_device_memory.hpp"

#include "core/status.hpp"

namespace snugfit {

OwningDeviceMemory::OwningDeviceMemory(std::shared_ptr<Allocator> allocator, DeviceMemory<> memory,
                                       const StreamRef& stream) noexcept
    : memory_(memory), binding_(std::move(allocator), stream) {}

OwningDeviceMemory::OwningDeviceMemory(const detail::BlockOnOtherStream& made) noexcept
    : memory_(static_cast<std::byte*>(made.block), made.bytes),
      binding_(std::shared_ptr(made.binding.allocator), made.stream, &made.binding.foreign) {}

OwningDeviceMemory& OwningDeviceMemory::operator=(OwningDeviceMemory&& other) noexcept {
  if (this == &other) return *this;
  const OwningDeviceMemory replaced(std::move(*this));
  memory_ = std::exchange(other.memory_, {});
  binding_ = std::move(other.binding_);
  return *this;
}

Status OwningDeviceMemory::resize(std::size_t bytes, const ResizeOptions& options) noexcept {
  if (!holds_a_block()) {
    return Error(ErrorCode::kFailedPrecondition,
                 "the buffer has no block to resize: it was freed, released or moved from, or made "
                 "with 0 bytes and no max_bytes");
  }
  // A copy, because a pressure callback may free this very buffer.
  const detail::BindingRef binding = binding_;
  SNUGFIT_TRY(binding->resize(data(), size_bytes(), bytes, options));
  memory_ = {memory_.data(), bytes};
  return {};
}

Status OwningDeviceMemory::record_use(const StreamRef& stream) const noexcept {
  return holds_a_block() ? allocator()->record_use(data(), stream) : Status();
}

Result<OwningDeviceMemory> detail::allocate_on_other_stream(
    const Binding& binding, std::size_t bytes, const AllocationOptions& options) noexcept {
  const Result<void*> block = binding.allocator->allocate(bytes, options);
  if (!block) return block.error();
  return BlockOnOtherStream{*block, bytes, binding, options.stream};
}

}  // namespace snugfit
