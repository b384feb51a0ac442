#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "snugfit/bytes.hpp"
#include "snugfit/result.hpp"
#include "snugfit/subscription.hpp"

namespace snugfit {

namespace detail {
class KnownStreams;
struct PressureListeners;
class Sharing;
}  // namespace detail

enum class MemoryType { kDevice = 1, kPageableHost = 2, kPinnedHost = 3, kUnified = 4 };

/// A lower-case name such as "pinned_host".
const char* to_string(MemoryType type) noexcept;

/// The driver's own handles: a CUstream, a cl_command_queue. Null may be a valid stream.
using NativeStream = void*;
using NativeEvent = void*;

struct DeviceInfo {
  std::string name;         ///< "host", "cuda:0".
  std::string description;  ///< The hardware, and any fall-back taken when it was opened.
  std::string backend;      ///< Devices with equal backends accept each other's events.
  int ordinal = 0;
  MemoryType memory_type = MemoryType::kDevice;
  std::size_t total_bytes = 0;  ///< 0 if unknown.
  std::size_t page_bytes = 0;   ///< The mapping granularity; 0 if it cannot map pages.
  std::size_t plain_alignment = kMinAlignment;  ///< What allocate() guarantees.
  bool host_accessible = false;                 ///< The host may dereference its addresses.
  bool has_copies = false;                      ///< copy() and fill() move real bytes.
  bool has_streams = false;
  bool survives_fork = false;       ///< A forked child may keep using it.
  bool cheap_handles = false;       ///< Many small physical handles cost no more than a large one.
  bool prefers_direct = false;      ///< The driver pools memory itself.
  bool has_default_stream = false;  ///< A call that names no stream means the null one.
  /// A handle may be mapped at several addresses at once, and keeps its contents while any is left.
  bool maps_handles_twice = false;
  /// Every block that an allocator gives starts on a multiple of this: a power of two from
  /// kMinAlignment to kMaxBlockAlignment, and no more than `plain_alignment` or a page.
  std::size_t block_alignment = kMinAlignment;
  /// The most that allocate() or create_handle() gives at once; 0 if there is no such bound.
  std::size_t largest_allocation_bytes = 0;
};

/// Physical memory without an address. It is mapped whole or not at all.
struct PhysicalHandle {
  std::uint64_t value = 0;
  std::size_t bytes = 0;
};

enum class CopyKind { kHostToDevice, kDeviceToHost, kDeviceToDevice };

/// Told of each plain region and each mapping, once usable and again before it goes. The calls may
/// come under an allocator's lock: they must not throw or use an allocator of this device.
struct RegionObserver {
  std::function<void(void* address, std::size_t bytes)> acquired;
  std::function<void(void* address, std::size_t bytes)> releasing;
  /// If set, these hear of mappings in place of the two above. A handle's mappings are one memory.
  std::function<void(void* address, PhysicalHandle handle)> mapped{};
  std::function<void(void* address, PhysicalHandle handle)> unmapping{};
};

/// Asked to free `bytes` before a request fails. It runs under no lock and may free blocks or trim.
using PressureCallback = std::function<void(std::size_t bytes)>;

/// A graph that a stream was found capturing. It must not be used after its device has gone.
class CapturedGraph {
 public:
  virtual ~CapturedGraph() = default;

  /// Whether it is running or could still be launched. Makes no driver call.
  virtual bool is_alive() const noexcept = 0;
  /// Whether its capture is still on. Touches none of the caller's streams.
  virtual bool is_capturing() noexcept = 0;
};

/// A source of memory, and of the streams that work on it.
///
/// Implementations are thread-safe, report lack of memory as kOutOfMemory, throw nothing but
/// std::bad_alloc, and leave everything as it was when a call fails. Only plain memory is
/// required; the rest returns kUnsupported unless overridden.
class Device {
 public:
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device();

  const DeviceInfo& info() const noexcept { return info_; }
  /// The driver's estimate of what could still be allocated.
  virtual Result<std::size_t> free_bytes();

  // Plain memory. Neither freeing nor unmapping waits for queued work.
  Result<void*> allocate(std::size_t bytes) noexcept;
  Status deallocate(void* address, std::size_t bytes) noexcept;

  // Page mapping. Addresses and sizes are multiples of info().page_bytes.
  virtual Result<void*> reserve(std::size_t bytes);
  virtual Status unreserve(void* address, std::size_t bytes);
  virtual Result<PhysicalHandle> create_handle(std::size_t bytes);
  virtual Status release_handle(PhysicalHandle handle);
  /// Maps the handles end to end and makes them accessible: all of them, or none. Adds the calls
  /// that this took to `driver_calls`.
  Status map(void* address, std::span<const PhysicalHandle> handles,
             std::uint64_t* driver_calls = nullptr) noexcept;
  /// Removes one mapping. After a handle's last, its contents are unspecified.
  Status unmap(void* address, PhysicalHandle handle) noexcept;

  /// Whether remap() works.
  virtual bool can_remap() const noexcept;
  /// Moves handles that are mapped end to end, with their contents: all of them, or none.
  Status remap(void* from, void* to, std::span<const PhysicalHandle> handles) noexcept;

  // Streams. A call that a capture forbids returns kCapturing and leaves the capture valid.
  virtual Result<NativeStream> create_stream();
  /// Work already queued still runs.
  virtual Status destroy_stream(NativeStream stream);
  virtual Result<bool> stream_idle(NativeStream stream);
  virtual Status synchronize_stream(NativeStream stream);
  /// Whether the handle is the null stream's, which is never destroyed.
  virtual bool is_default_stream(NativeStream stream) const noexcept;
  /// Whether the handle is not one ordered queue, so that no Stream can vouch for it. On a device
  /// with a default stream it names each thread's own, and the null stream waits for them all.
  virtual bool is_per_thread_stream(NativeStream stream) const noexcept;
  /// Whether work on the null stream waits for this stream's earlier work.
  virtual bool default_stream_waits_for(NativeStream stream);
  /// Whether a destroyed stream's handle is always refused, so that trying one does no harm.
  virtual bool refuses_dead_streams() const noexcept;
  /// Unlike the handle, never given to a later stream. None if the device cannot tell just now.
  virtual std::optional<std::uint64_t> stream_id(NativeStream stream);

  // Events. Each is recorded once, outlives its stream, and may be released while pending.
  virtual Result<NativeEvent> record_event(NativeStream stream);
  virtual Result<bool> event_done(NativeEvent event);
  /// Makes the stream's later work wait for the event, without blocking the host.
  virtual Status wait_event(NativeStream stream, NativeEvent event);
  virtual Status synchronize_event(NativeEvent event);
  virtual void release_event(NativeEvent event) noexcept;

  // All the streams at once. Either call breaks a capture, so during an announced one it returns
  // kCapturing. A device that can synchronize may still lack the event.
  virtual bool can_synchronize() const noexcept;
  Status synchronize() noexcept;
  Result<NativeEvent> record_device_event() noexcept;

  // Queued on the stream. Without one they have finished on return, and wait for no stream but the
  // default one, if the device has that.
  virtual Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
                      std::optional<NativeStream> stream);
  virtual Status fill(void* to, std::uint8_t value, std::size_t bytes,
                      std::optional<NativeStream> stream);

  /// Announced graph captures in progress. While there is one, allocators give no memory back.
  /// Devices whose captures affect each other share one counter.
  virtual std::atomic<int>& active_captures() noexcept;
  /// Not 0 while some stream may be capturing, so that it is worth asking.
  const std::atomic<int>& possible_captures() const noexcept { return possible_captures_; }
  /// kCapturing if another stream's capture only forbids its use. It changes nothing.
  virtual Result<bool> is_capturing(NativeStream stream);
  /// The same, but gives the graph, or null. Only the thread that is using the stream may ask.
  virtual Result<std::shared_ptr<CapturedGraph>> capture_on(NativeStream stream);
  /// For the library's own use.
  detail::KnownStreams& known_streams() noexcept { return *known_streams_; }
  std::shared_ptr<detail::PressureListeners> pressure_listeners() const noexcept;
  /// Null unless other processes can be given its memory.
  virtual detail::Sharing* sharing() noexcept { return nullptr; }

  Subscription observe(RegionObserver observer);
  /// For memory of the device that no allocator has given. A cache of an allocator's blocks uses
  /// Allocator::on_pressure: where only a limit is short, this is asked only if most of the
  /// device's live bytes lie under that limit.
  Subscription on_pressure(PressureCallback callback);
  /// Asks the allocators for their idle memory and then runs all the callbacks, oldest first, until
  /// `satisfied` returns true after one.
  bool relieve_pressure(std::size_t bytes, const std::function<bool()>& satisfied);

 protected:
  explicit Device(DeviceInfo info);

  /// Holds a size to DeviceInfo::largest_allocation_bytes.
  Status check_not_too_large(std::size_t bytes) const;

  /// Never asked for zero bytes, or for too many.
  virtual Result<void*> do_allocate(std::size_t bytes) = 0;
  virtual Status do_deallocate(void* address, std::size_t bytes) = 0;
  virtual Status do_map(void* address, PhysicalHandle handle);
  /// Called once over a run of new mappings.
  virtual Status do_grant_access(void* address, std::size_t bytes);
  virtual Status do_unmap(void* address, PhysicalHandle handle);
  virtual Status do_remap(void* from, void* to, std::span<const PhysicalHandle> handles);
  virtual Status do_synchronize();
  virtual Result<NativeEvent> do_record_device_event();

  std::atomic<int> possible_captures_{0};

 private:
  struct Callbacks;

  Error unsupported(const char* ability) const;

  DeviceInfo info_;
  std::shared_ptr<Callbacks> callbacks_;
  std::unique_ptr<detail::KnownStreams> known_streams_;
  std::atomic<int> active_captures_{0};
};

}  // namespace snugfit
