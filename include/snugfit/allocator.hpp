#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "snugfit/budget.hpp"
#include "snugfit/bytes.hpp"
#include "snugfit/device.hpp"
#include "snugfit/pressure.hpp"
#include "snugfit/result.hpp"
#include "snugfit/snapshot.hpp"
#include "snugfit/stream.hpp"
#include "snugfit/tag.hpp"

namespace snugfit {

class BfcAllocator;

namespace detail {
class Exports;
}  // namespace detail

/// How an allocator learns that a stream is capturing a graph.
enum class Captures {
  /// It asks the driver at each call. What a capture uses is kept until the graph dies.
  kDetected,
  /// The caller promises to announce each one with BfcAllocator::begin_capture.
  kAnnounced,
};

/// All of a request but its size.
struct AllocationOptions {
  /// Any power of two. kMinAlignment is given even if less is asked.
  std::size_t alignment = kMinAlignment;
  /// The block is ready for work queued on this stream. None means the device's default stream; on
  /// a device without one the block is ready for anyone.
  StreamRef stream{};
  /// Defaults to the enclosing TagScope's.
  Tag tag{};
  /// From BfcAllocator::create_group. Other allocators refuse one.
  Group group{};
  /// Wait, up to the allocator's retry time, for other threads to free memory.
  bool retry_on_failure = false;
  /// At the limit, block until queued work has finished with freed memory.
  bool allow_host_wait = true;
  /// A plain driver allocation that is never remapped, as legacy IPC and RDMA need.
  bool shareable = false;
  /// With a `group`: place the block exactly here, in memory that the group holds and has free.
  /// This brings back a graph's outputs after they were freed.
  void* address = nullptr;
  /// The block is ready for the host and for any stream: all earlier work on its bytes has
  /// finished. Pinned memory always is, and so is any that the host can address when no stream is
  /// named.
  bool synchronous = false;
  /// The caller can do without. No pressure callback runs for it, it leaves an automatic limit's
  /// reserve alone, it is never retried, and its refusal is quick, with few figures.
  bool optional = false;
  /// Reserves addresses, and no memory, for resize() to grow the block to this size. It may then
  /// start with 0 bytes. Needs a pool that maps pages.
  std::size_t max_bytes = 0;
};

/// For Allocator::resize. The flags mean what they do in AllocationOptions.
struct ResizeOptions {
  /// New bytes are ready for work queued on this stream, which becomes one of the block's. With
  /// none they are ready for the block's own, and wherever a block with no stream would be.
  StreamRef stream{};
  bool retry_on_failure = false;
  bool allow_host_wait = true;
  bool synchronous = false;
  bool optional = false;
};

/// For Allocator::trim.
struct TrimOptions {
  /// Block for queued work that still uses freed memory, rather than leave that memory held.
  bool wait = false;
};

/// The contract of every allocator. All of it is thread-safe, and a caller's mistake gives an
/// error and changes nothing. Destroying an allocator gives back all its memory, live blocks too.
class Allocator {
 public:
  Allocator(const Allocator&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  virtual ~Allocator();

  /// Uninitialised memory. Zero bytes succeeds with null, unless there is a `max_bytes`.
  Result<void*> allocate(std::size_t bytes, const AllocationOptions& options = {}) noexcept {
    return do_allocate(bytes, options);
  }

  /// Frees a block once the work queued so far has finished with it: the work of `stream`, of the
  /// stream it was allocated on, and of those named to record_use. One that another process has
  /// imported stays live until that lets go. Null does nothing.
  Status deallocate(void* pointer, const StreamRef& stream = {}) noexcept {
    if (has_exports()) [[unlikely]]
      return deallocate_beside_exports(pointer, stream);
    return do_deallocate(pointer, stream);
  }

  /// Changes a live block's size, with no move and no copy. The bytes that it loses are freed as
  /// deallocate frees them. It grows up to its `max_bytes`, and past that is kPastMaxBytes. Without
  /// one it grows into free room after it, or is kNoRoomInPlace, and it cannot shrink to 0.
  Status resize(void* pointer, std::size_t bytes, const ResizeOptions& options = {}) noexcept {
    if (has_exports()) [[unlikely]]
      return resize_beside_exports(pointer, bytes, options);
    return do_resize(pointer, bytes, options);
  }

  /// realloc, for memory that the host can address: resizes in place if it can, and otherwise waits
  /// for the block's streams and moves it to a new address with this alignment. The block keeps its
  /// tag and group, but not its max_bytes. On `host` a pool moves a large block's pages, and needs
  /// room only for the growth.
  Result<void*> reallocate(void* pointer, std::size_t bytes,
                           std::size_t alignment = kMinAlignment) noexcept {
    return do_reallocate(pointer, bytes, alignment);
  }

  /// Declares that another stream uses a live block, with any work queued before the free.
  virtual Status record_use(void* pointer, const StreamRef& stream) noexcept = 0;

  /// Gives idle memory back to the device, and returns how many bytes that was.
  Result<std::size_t> trim(const TrimOptions& options = {}) noexcept;

  /// What failure reports call it.
  virtual const std::string& name() const noexcept = 0;
  virtual const std::shared_ptr<Device>& device() const noexcept = 0;
  MemoryType memory_type() const noexcept { return device()->info().memory_type; }
  /// What its memory is charged to. Null for an allocator that has none.
  virtual const std::shared_ptr<Budget>& budget() const noexcept {
    static const std::shared_ptr<Budget> none;
    return none;
  }
  /// The pool whose groups it takes: itself, or the one beneath a wrapper. Null if there is none.
  virtual BfcAllocator* underlying_pool() noexcept { return nullptr; }

  /// Describes the live block that starts at `pointer`.
  virtual Result<BlockInfo> block_info(const void* pointer) const noexcept = 0;
  virtual Stats stats() const noexcept = 0;
  /// Live bytes by tag, largest first. Its cost grows with the tags, and not with the blocks.
  virtual Result<std::vector<Holder>> holders() const noexcept;
  /// The largest request that it could serve just now from its free memory and the room under its
  /// limit, if need be after a wait for queued work. It may ask the driver what is free.
  virtual std::size_t available_bytes() const noexcept;
  /// Lowers the peaks to the present figures, and zeroes the largest allocation.
  virtual void reset_peaks() noexcept = 0;
  /// Every block and region at one moment. Its cost grows with the blocks.
  virtual Result<Snapshot> snapshot() const noexcept = 0;
  /// Audits all the books; kCorruption names the first broken invariant.
  virtual Status check_invariants() const noexcept = 0;

  /// Subscribes a cache of this allocator's blocks. It is called before a request fails that they
  /// could make room for, here or in an allocator with the same budget or device, and again for as
  /// long as it frees something and the request is still short.
  virtual Subscription on_pressure(CacheCallback callback);
  /// Subscribes to each request that is refused as out of memory, optional ones too.
  virtual Subscription on_failure(FailureObserver observer);

 protected:
  Allocator() = default;

  /// What a subclass implements for allocate(). It checks the arguments itself.
  virtual Result<void*> do_allocate(std::size_t bytes,
                                    const AllocationOptions& options) noexcept = 0;
  /// The same for deallocate(), so `pointer` may be null.
  virtual Status do_deallocate(void* pointer, const StreamRef& stream) noexcept = 0;
  /// For resize(). It is kUnsupported unless overridden.
  virtual Status do_resize(void* pointer, std::size_t bytes, const ResizeOptions& options) noexcept;
  /// For reallocate(). It is kUnsupported unless overridden.
  virtual Result<void*> do_reallocate(void* pointer, std::size_t bytes,
                                      std::size_t alignment) noexcept;
  /// For trim(). Returns the bytes that went back to the device.
  virtual Result<std::size_t> do_trim(const TrimOptions& options) noexcept = 0;

 private:
  friend class detail::Exports;

  bool has_exports() const noexcept {
    return exported_blocks_.load(std::memory_order_relaxed) != 0;
  }
  Status deallocate_beside_exports(void* pointer, const StreamRef& stream) noexcept;
  Status resize_beside_exports(void* pointer, std::size_t bytes,
                               const ResizeOptions& options) noexcept;

  std::atomic<std::size_t> exported_blocks_{0};
};

}  // namespace snugfit
