#pragma once

#include <cstddef>
#include <memory>

#include "snugfit/allocator.hpp"
#include "snugfit/device_memory.hpp"

namespace snugfit {

namespace detail {

/// A StreamRef that may be kept after its Stream has died.
class BoundStream {
 public:
  BoundStream() noexcept = default;
  explicit BoundStream(const StreamRef& stream) noexcept;

  /// Fails once the Stream has died.
  Result<StreamRef> for_allocation() const noexcept;
  /// None once the Stream has died: allocators remember the Stream of each block.
  StreamRef for_free() const noexcept;

 private:
  StreamRef stream_;
  std::shared_ptr<Timeline> timeline_;
};

/// A bare handle of another device than a block's, whose work the block's free must wait for.
struct ForeignHandle {
  /// Frees `block` on `stream`, and after this handle's work if there is one.
  Status free(Allocator& allocator, void* block, const StreamRef& stream) const noexcept;

  std::shared_ptr<Device> device;
  NativeStream native = nullptr;
};

}  // namespace detail

/// A block that frees itself on its stream. It keeps its allocator alive and may outlive a Stream;
/// a bare handle must stay valid until the block is freed.
class OwningDeviceMemory {
 public:
  OwningDeviceMemory() noexcept = default;
  /// Takes over a live block that `allocator` gave on `stream`.
  OwningDeviceMemory(std::shared_ptr<Allocator> allocator, DeviceMemory<> memory,
                     const StreamRef& stream = {}) noexcept;
  OwningDeviceMemory(OwningDeviceMemory&& other) noexcept;
  OwningDeviceMemory& operator=(OwningDeviceMemory&& other) noexcept;
  /// Has no way to report a failed free; call free() to see it.
  ~OwningDeviceMemory();

  DeviceMemory<> memory() const noexcept { return memory_; }
  template <typename T = void>
  T* data() const noexcept {
    return static_cast<T*>(static_cast<void*>(memory_.data()));
  }
  std::size_t size_bytes() const noexcept { return memory_.size(); }
  bool empty() const noexcept { return memory_.empty(); }
  const std::shared_ptr<Allocator>& allocator() const noexcept { return allocator_; }

  /// Declares that another stream uses the block, as Allocator::record_use does.
  Status record_use(const StreamRef& stream) const noexcept;
  /// Frees now and becomes empty, unless the allocator keeps the block live. Calling it on an
  /// empty buffer does nothing.
  Status free() noexcept;
  /// Hands the block to the caller, who must free it.
  [[nodiscard]] DeviceMemory<> release() noexcept;

 private:
  friend class MultiDeviceAdapter;

  void swap(OwningDeviceMemory& other) noexcept;

  std::shared_ptr<Allocator> allocator_;
  DeviceMemory<> memory_;
  detail::BoundStream stream_;
  detail::ForeignHandle usual_stream_;
};

}  // namespace snugfit
