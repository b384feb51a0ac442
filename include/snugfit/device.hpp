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

class Device;

namespace detail {
class KnownStreams;
struct PressureListeners;
class Sharing;
KnownStreams& known_streams_of(Device& device) noexcept;
std::shared_ptr<PressureListeners> pressure_listeners_of(const Device& device) noexcept;
/// Null unless other processes can be given its memory.
Sharing* sharing_if_any(Device& device) noexcept;
}  // namespace detail

/// Where a device's memory lies. The numbers are stable: the C API and plug-ins use them too.
enum class MemoryType { kDevice = 1, kPageableHost = 2, kPinnedHost = 3, kUnified = 4 };

/// A lower-case name such as "pinned_host".
const char* to_string(MemoryType type) noexcept;

/// The driver's own handle, such as a CUstream or a cl_command_queue. Null may be a valid stream.
using NativeStream = void*;
/// A device's handle for a point in a stream's work, from Device::record_event.
using NativeEvent = void*;

/// What a device is and can do. It is fixed when the device is opened.
struct DeviceInfo {
  std::string name;         ///< Such as "host" or "cuda:0".
  std::string description;  ///< The hardware, and any fall-back taken when it was opened.
  std::string backend;      ///< Devices with equal backends accept each other's events.
  int ordinal = 0;
  MemoryType memory_type = MemoryType::kDevice;
  std::size_t total_bytes = 0;  ///< 0 if unknown.
  std::size_t page_bytes = 0;   ///< The mapping granularity; 0 if it cannot map pages.
  std::size_t plain_alignment = kMinAlignment;  ///< What Device::allocate guarantees.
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
  std::uint64_t value = 0;  ///< Chosen by the device.
  std::size_t bytes = 0;
};

/// The direction of a Device::copy.
enum class CopyKind { kHostToDevice, kDeviceToHost, kDeviceToDevice };

/// Told of each plain region and each mapping, once usable and again before it goes. The calls may
/// come under an allocator's lock: they must not throw or use an allocator of this device.
struct RegionObserver {
  std::function<void(void* address, std::size_t bytes)> acquired;
  std::function<void(void* address, std::size_t bytes)> releasing;
  /// If set, it hears of mappings in place of `acquired`. A handle's mappings are one memory.
  std::function<void(void* address, PhysicalHandle handle)> mapped{};
  /// If set, it hears of mappings in place of `releasing`.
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

  /// @name Plain memory
  /// @{

  /// One allocation from the driver. Zero bytes succeeds with null.
  Result<void*> allocate(std::size_t bytes) noexcept;
  /// `bytes` is what allocate() was asked for. It does not wait for queued work.
  Status deallocate(void* address, std::size_t bytes) noexcept;

  /// @}
  /// @name Page mapping
  /// Addresses and sizes are multiples of DeviceInfo::page_bytes.
  /// @{

  /// A run of addresses with no memory behind it.
  virtual Result<void*> reserve(std::size_t bytes);
  /// Gives back a whole reservation, in which nothing is mapped.
  virtual Status unreserve(void* address, std::size_t bytes);
  /// Takes physical memory, which has no address until it is mapped.
  virtual Result<PhysicalHandle> create_handle(std::size_t bytes);
  /// Gives back the memory of a handle that is mapped nowhere.
  virtual Status release_handle(PhysicalHandle handle);
  /// Maps the handles end to end and makes them accessible: all of them, or none. Adds the calls
  /// that this took to `driver_calls`.
  Status map(void* address, std::span<const PhysicalHandle> handles,
             std::uint64_t* driver_calls = nullptr) noexcept;
  /// Removes one mapping, and does not wait for queued work. After a handle's last, its contents
  /// are unspecified.
  Status unmap(void* address, PhysicalHandle handle) noexcept;

  /// Whether remap() works.
  virtual bool can_remap() const noexcept;
  /// Moves handles that are mapped end to end, with their contents: all of them, or none.
  Status remap(void* from, void* to, std::span<const PhysicalHandle> handles) noexcept;

  /// @}
  /// @name Streams
  /// A call that a capture forbids returns kCapturing and leaves the capture valid.
  /// @{

  /// A new queue, which runs its work in order. Stream::create gives one that destroys itself.
  virtual Result<NativeStream> create_stream();
  /// Work already queued still runs.
  virtual Status destroy_stream(NativeStream stream);
  /// Whether all its queued work has finished. It does not block.
  virtual Result<bool> stream_idle(NativeStream stream);
  /// Blocks the host until the work queued so far has finished.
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

  /// @}
  /// @name Events
  /// Each is recorded once, and outlives its stream.
  /// @{

  /// A new event, which is done once the stream's work so far has finished.
  virtual Result<NativeEvent> record_event(NativeStream stream);
  /// Asks without blocking.
  virtual Result<bool> event_done(NativeEvent event);
  /// Makes the stream's later work wait for the event, without blocking the host.
  virtual Status wait_event(NativeStream stream, NativeEvent event);
  /// Blocks the host until the event is done.
  virtual Status synchronize_event(NativeEvent event);
  /// The event may still be pending.
  virtual void release_event(NativeEvent event) noexcept;

  /// @}
  /// @name All the streams at once
  /// Either call would break a capture, so during an announced one it returns kCapturing.
  /// @{

  /// Whether synchronize() works. record_device_event() may still not.
  virtual bool can_synchronize() const noexcept;
  /// Blocks the host until every stream's work so far has finished.
  Status synchronize() noexcept;
  /// A new event, which is done once every stream's work so far has finished.
  Result<NativeEvent> record_device_event() noexcept;

  /// @}
  /// @name Copies
  /// @{

  /// Queued on the stream. Without one it has finished on return, and waits for no stream but the
  /// default one, if the device has that.
  virtual Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
                      std::optional<NativeStream> stream);
  /// Sets each byte to `value`, and is ordered as copy() is.
  virtual Status fill(void* to, std::uint8_t value, std::size_t bytes,
                      std::optional<NativeStream> stream);

  /// @}
  /// @name Graph captures
  /// @{

  /// Announced graph captures in progress. While there is one, allocators give no memory back.
  /// Devices whose captures affect each other share one counter.
  virtual std::atomic<int>& active_captures() noexcept;
  /// Not 0 while some stream may be capturing, so that it is worth asking.
  const std::atomic<int>& possible_captures() const noexcept { return possible_captures_; }
  /// Whether the stream is capturing, or kCapturing if another stream's capture only forbids its
  /// use. It changes nothing.
  virtual Result<bool> is_capturing(NativeStream stream);
  /// The same, but gives the graph, or null. Only the thread that is using the stream may ask.
  virtual Result<std::shared_ptr<CapturedGraph>> capture_on(NativeStream stream);
  /// @}

  /// Subscribes to the memory that it gives and takes back from now on, as for registering it with
  /// a network card.
  Subscription observe(RegionObserver observer);
  /// For memory of the device that no allocator has given. A cache of an allocator's blocks uses
  /// Allocator::on_pressure: where only a limit is short, this is asked only if most of the
  /// device's live bytes lie under that limit.
  Subscription on_pressure(PressureCallback callback);
  /// Asks the allocators for their idle memory and then runs all the callbacks, oldest first, until
  /// `satisfied` returns true after one. Returns whether it did.
  bool relieve_pressure(std::size_t bytes, const std::function<bool()>& satisfied);

 protected:
  explicit Device(DeviceInfo info);

  /// kOutOfMemory if the size is past DeviceInfo::largest_allocation_bytes.
  Status check_not_too_large(std::size_t bytes) const;

  /// What a subclass implements for allocate(). It is never asked for zero bytes, or for too many.
  virtual Result<void*> do_allocate(std::size_t bytes) = 0;
  /// The same for deallocate(). It is never given null.
  virtual Status do_deallocate(void* address, std::size_t bytes) = 0;
  /// Maps one handle for map(), which unmaps the earlier ones if it fails.
  virtual Status do_map(void* address, PhysicalHandle handle);
  /// Called once over a run of new mappings. It does nothing unless overridden.
  virtual Status do_grant_access(void* address, std::size_t bytes);
  /// For unmap(), and for undoing a map() that failed part way.
  virtual Status do_unmap(void* address, PhysicalHandle handle);
  /// For remap(). Override can_remap() with it.
  virtual Status do_remap(void* from, void* to, std::span<const PhysicalHandle> handles);
  /// For synchronize(). Override can_synchronize() with it.
  virtual Status do_synchronize();
  /// For record_device_event(), which has checked that no capture is announced.
  virtual Result<NativeEvent> do_record_device_event();

  /// A device that detects captures keeps this above 0 while there may be one.
  std::atomic<int> possible_captures_{0};

 private:
  struct Callbacks;
  friend detail::KnownStreams& detail::known_streams_of(Device&) noexcept;
  friend std::shared_ptr<detail::PressureListeners> detail::pressure_listeners_of(
      const Device&) noexcept;
  friend detail::Sharing* detail::sharing_if_any(Device&) noexcept;

  virtual detail::Sharing* sharing() noexcept { return nullptr; }
  Error unsupported(const char* ability) const;

  DeviceInfo info_;
  std::shared_ptr<Callbacks> callbacks_;
  std::unique_ptr<detail::KnownStreams> known_streams_;
  std::atomic<int> active_captures_{0};
};

}  // namespace snugfit
