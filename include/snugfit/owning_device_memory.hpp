#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "snugfit/allocator.hpp"
#include "snugfit/detail/binding.hpp"
#include "snugfit/device_memory.hpp"

namespace snugfit {

namespace detail {
/// What a buffer is made of. It converts, so that a Result builds the buffer in place.
struct BoundBlock {
  void* block;
  std::size_t bytes;
  const BindingRef& binding;
};
/// The same for a block on another stream than the binding's.
struct BlockOnOtherStream {
  void* block;
  std::size_t bytes;
  const Binding& binding;
  const StreamRef& stream;
};
}  // namespace detail

/// A block that frees itself on its stream. It keeps its allocator alive and may outlive a Stream;
/// a bare handle must stay valid until the block is freed.
class OwningDeviceMemory {
 public:
  OwningDeviceMemory() noexcept {}
  /// Takes over a live block that `allocator` gave on `stream`.
  OwningDeviceMemory(std::shared_ptr<Allocator> allocator, DeviceMemory<> memory,
                     const StreamRef& stream = {}) noexcept;
  /// @private
  OwningDeviceMemory(const detail::BoundBlock& made) noexcept
      : memory_(static_cast<std::byte*>(made.block), made.bytes), binding_(made.binding) {}
  /// @private
  OwningDeviceMemory(const detail::BlockOnOtherStream& made) noexcept;
  OwningDeviceMemory(OwningDeviceMemory&& other) noexcept
      : memory_(other.data<std::byte>(), other.size_bytes()), binding_(std::move(other.binding_)) {
    other.memory_ = {};
  }
  OwningDeviceMemory& operator=(OwningDeviceMemory&& other) noexcept;
  /// Has no way to report a failed free; call free() to see it.
  [[gnu::always_inline]] ~OwningDeviceMemory() {
    if (holds_a_block()) (void)binding_->deallocate(data());
  }

  /// A view of the block, which does not keep it alive.
  DeviceMemory<> memory() const noexcept { return memory_; }
  template <typename T = void>
  T* data() const noexcept {
    return static_cast<T*>(static_cast<void*>(memory_.data()));
  }
  std::size_t size_bytes() const noexcept { return memory_.size(); }
  /// It has no bytes. With a `max_bytes` it still has its address, and can grow.
  bool empty() const noexcept { return memory_.empty(); }
  const std::shared_ptr<Allocator>& allocator() const noexcept { return binding_.allocator(); }

  /// Changes the size in place as Allocator::resize does, on the buffer's stream unless the options
  /// name another. A buffer with no block is kFailedPrecondition.
  Status resize(std::size_t bytes, const ResizeOptions& options = {}) noexcept;
  /// Declares that another stream uses the block, as Allocator::record_use does.
  Status record_use(const StreamRef& stream) const noexcept;
  /// Frees now and is left with no block, unless the allocator keeps the block live. With no block
  /// it does nothing.
  Status free() noexcept {
    Status freed = holds_a_block() ? binding_->deallocate(data()) : Status();
    if (detail::block_is_gone(freed)) (void)release();
    return freed;
  }
  /// Hands the block to the caller, who must free it.
  [[nodiscard]] DeviceMemory<> release() noexcept {
    binding_.reset();
    return std::exchange(memory_, {});
  }

 private:
  bool holds_a_block() const noexcept { return binding_ && memory_.data() != nullptr; }

  DeviceMemory<> memory_;
  detail::BindingRef binding_;
};

namespace detail {

Result<OwningDeviceMemory> allocate_on_other_stream(const Binding& binding, std::size_t bytes,
                                                    const AllocationOptions& options) noexcept;

[[gnu::always_inline]] inline Result<OwningDeviceMemory> allocate_buffer(
    const BindingRef& binding, std::size_t bytes, AllocationOptions& options) noexcept {
  if (binding->is_other_stream(options.stream)) [[unlikely]]
    return allocate_on_other_stream(*binding, bytes, options);
  const Result<void*> block = binding->allocate(bytes, options);
  if (!block) [[unlikely]]
    return block.error();
  return BoundBlock{*block, bytes, binding};
}

}  // namespace detail
}  // namespace snugfit
