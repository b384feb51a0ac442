// For the library's own use: what a block needs in order to be freed later, by any thread.
#pragma once

#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "snugfit/allocator.hpp"
#include "snugfit/detail/block_is_gone.hpp"

namespace snugfit::detail {

/// A StreamRef that may be kept after its Stream has died.
class BoundStream {
 public:
  BoundStream() noexcept = default;
  explicit BoundStream(const StreamRef& stream) noexcept
      : stream_(stream),
        has_died_(timeline_in(stream) != nullptr ? watch(*timeline_in(stream)) : nullptr) {}

  bool has_died() const noexcept { return has_died_ && *has_died_; }
  /// Fails once the Stream has died.
  Result<StreamRef> for_allocation() const noexcept;
  static Error death() noexcept;
  /// None once the Stream has died: allocators remember the Stream of each block.
  const StreamRef& for_free() const noexcept { return has_died() ? kNone : stream_; }
  /// As it was given, dead or alive.
  const StreamRef& ref() const noexcept { return stream_; }

 private:
  static constexpr StreamRef kNone{};

  static std::shared_ptr<const std::atomic<bool>> watch(Timeline& timeline) noexcept;

  StreamRef stream_;
  /// Points into the stream's timeline, and keeps that alive.
  std::shared_ptr<const std::atomic<bool>> has_died_;
};

/// A bare handle of another device than a block's, whose work the block's frees must wait for.
struct ForeignHandle {
  std::shared_ptr<Device> device;
  NativeStream native = nullptr;
};

/// An allocator, which it keeps alive, and the streams that its blocks are freed on.
struct Binding {
  /// A request that names `named` is not on this binding's stream.
  bool is_other_stream(const StreamRef& named) const noexcept {
    return !named.is_none() && named != stream.ref();
  }
  /// On this binding's stream, which it writes into the options.
  Result<void*> allocate(std::size_t bytes, AllocationOptions& options) const noexcept {
    if (stream.has_died()) [[unlikely]]
      return BoundStream::death();
    options.stream = stream.ref();
    return allocator->allocate(bytes, options);
  }
  Status deallocate(void* block) const noexcept {
    if (foreign.device) [[unlikely]]
      return deallocate_after_foreign_work(block);
    return allocator->deallocate(block, stream.for_free());
  }
  Status deallocate_after_foreign_work(void* block) const noexcept;
  /// On `stream`, unless the options name another.
  Status resize(void* block, std::size_t old_bytes, std::size_t bytes,
                ResizeOptions options) const noexcept;

  std::shared_ptr<Allocator> allocator;
  BoundStream stream;
  ForeignHandle foreign;
};

/// Holds a Binding: a counted one on the heap, or one of its own in place. The buffers of an
/// adapter share its binding, so each takes one count, and none that the threads of other adapters
/// touch. It is null once moved from, and for a null allocator.
class BindingRef {
 public:
  BindingRef() noexcept {}
  /// In place, which needs no heap. A copy has a binding of its own.
  BindingRef(std::shared_ptr<Allocator>&& allocator, const StreamRef& stream,
             const ForeignHandle* foreign = nullptr) noexcept {
    if (!allocator) return;
    counted_ = new (&in_place_) Counted{{std::move(allocator), BoundStream(stream), {}}};
    if (foreign != nullptr) in_place_.binding.foreign = *foreign;
  }
  /// In place after all, if the heap is exhausted.
  static BindingRef on_heap(std::shared_ptr<Allocator> allocator, const StreamRef& stream,
                            const ForeignHandle* foreign = nullptr) noexcept;
  BindingRef(const BindingRef& other) noexcept {
    if (other.is_in_place()) [[unlikely]] {
      copy_in_place(other);
    } else if (other) {
      counted_ = other.counted_;
      counted_->count.fetch_add(1, std::memory_order_relaxed);
    }
  }
  BindingRef(BindingRef&& other) noexcept { take(other); }
  BindingRef& operator=(BindingRef other) noexcept {
    reset();
    take(other);
    return *this;
  }
  ~BindingRef() { reset(); }

  explicit operator bool() const noexcept { return counted_ != nullptr; }
  const Binding& operator*() const noexcept { return counted_->binding; }
  const Binding* operator->() const noexcept { return &counted_->binding; }
  /// Null, if this is.
  const std::shared_ptr<Allocator>& allocator() const noexcept;

  void reset() noexcept {
    Counted* const held = std::exchange(counted_, nullptr);
    if (held == &in_place_) [[unlikely]] {
      destroy_in_place();
    } else if (held != nullptr && held->count.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      destroy_on_heap(held);
    }
  }

 private:
  struct Counted {
    Binding binding;
    std::atomic<std::size_t> count{1};
  };
  struct OnHeap;

  bool is_in_place() const noexcept { return counted_ == &in_place_; }
  void take(BindingRef& other) noexcept {
    counted_ = other.counted_;
    if (other.is_in_place()) [[unlikely]]
      move_in_place(other);
    other.counted_ = nullptr;
  }
  void copy_in_place(const BindingRef& other) noexcept;
  void move_in_place(BindingRef& other) noexcept;
  void destroy_in_place() noexcept;
  static void destroy_on_heap(Counted* counted) noexcept;

  Counted* counted_ = nullptr;
  union {
    Counted in_place_;  // Alive while counted_ points at it.
  };
};

}  // namespace snugfit::detail
