#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "snugfit/device.hpp"

namespace snugfit {

/// For SimulatedDevice::create.
struct SimulatedDeviceOptions {
  std::size_t capacity_bytes = 80 * kGiB;
  /// The mapping granularity: any multiple of kMinAlignment.
  std::size_t page_bytes = 2 * kMiB;
  /// Off, the device offers plain memory only.
  bool map_pages = true;
  /// The most that its reservations may add up to.
  std::size_t address_space_bytes = kMaxRequestBytes;
  MemoryType memory_type = MemoryType::kDevice;
  /// From 0 to 1023. Devices that differ in this or in memory type share no address.
  int ordinal = 0;
  /// As on CUDA, a call that names no stream means the null one.
  bool has_default_stream = false;
  /// Off, a handle has one address at most.
  bool maps_handles_twice = true;
  /// As in DeviceInfo.
  std::size_t block_alignment = kMinAlignment;
  /// As in DeviceInfo.
  std::size_t largest_allocation_bytes = 0;
};

/// A set of kinds of driver call. Join sets with `|`.
enum class Calls : std::uint32_t {
  kAllocate = 1U << 0,
  kReserve = 1U << 1,
  kCreateHandle = 1U << 2,
  kMap = 1U << 3,
  kGrantAccess = 1U << 4,
  kUnmap = 1U << 5,
  kReleaseHandle = 1U << 6,
  kUnreserve = 1U << 7,
  kDeallocate = 1U << 8,
  kQueryFreeBytes = 1U << 9,
  kCreateStream = 1U << 10,
  kDestroyStream = 1U << 11,
  kQueryStream = 1U << 12,
  kSynchronizeStream = 1U << 13,
  kRecordEvent = 1U << 14,
  kQueryEvent = 1U << 15,
  kWaitEvent = 1U << 16,
  kSynchronizeEvent = 1U << 17,
  kCopy = 1U << 18,
  kFill = 1U << 19,

  kAcquiring = kAllocate | kReserve | kCreateHandle | kMap | kGrantAccess,
  kReleasing = kUnmap | kReleaseHandle | kUnreserve | kDeallocate,
  kMemory = kAcquiring | kReleasing,  ///< What Stats::driver_calls counts.
  kHostWaits = kSynchronizeStream | kSynchronizeEvent,
  kAll = ~0U,
};

constexpr Calls operator|(Calls left, Calls right) noexcept {
  return static_cast<Calls>(static_cast<std::uint32_t>(left) | static_cast<std::uint32_t>(right));
}

/// Makes calls fail, counting from the moment it is injected.
struct Fault {
  /// For `times`: every call from `nth` on fails.
  static constexpr std::uint64_t kForever = std::numeric_limits<std::uint64_t>::max();

  Calls calls = Calls::kAll;
  std::uint64_t nth = 1;                     ///< The first of them to fail; 1 is the next.
  std::uint64_t times = 1;                   ///< How many fail from there on.
  ErrorCode code = ErrorCode::kOutOfMemory;  ///< What they fail with.
};

/// What a simulated device has handed out and not got back.
struct SimulatedUsage {
  std::size_t physical_bytes = 0;  ///< Plain allocations and handles, without the neighbour's.
  std::size_t peak_physical_bytes = 0;
  std::size_t reserved_bytes = 0;
  std::size_t mapped_bytes = 0;
  std::size_t streams = 0;  ///< Without the default one.
  std::size_t events = 0;
};

/// Names one unit of queued work. The default is no work, which has always finished.
enum class Ticket : std::uint64_t {};

/// The bytes that a unit of work uses. Two reads never conflict.
struct Touch {
  const void* address = nullptr;
  std::size_t bytes = 0;
  bool read_only = false;
};

/// A strict driver for tests and replays, with invented addresses that must not be dereferenced.
///
/// Queued work finishes only when it is told to, or when the host waits for it. Copies and fills
/// are work that touches its bytes and moves none. The null handle names a default stream, and a
/// destroyed stream's handle goes to the next new one. Simulated devices accept each other's events
/// and tickets.
class SimulatedDevice : public Device {
 public:
  /// It takes no memory for its capacity, so that may exceed the host's.
  static Result<std::shared_ptr<SimulatedDevice>> create(
      const SimulatedDeviceOptions& options = {}) noexcept;

  /// How many such calls were made, failed ones too.
  virtual std::uint64_t calls(Calls kinds = Calls::kAll) const noexcept = 0;
  virtual SimulatedUsage usage() const noexcept = 0;
  /// The first hundred faults of its callers: calls it rejected, work on bytes that are not there,
  /// unordered work on the same bytes through any of their addresses, one unit of work that writes
  /// bytes and uses a second address of them, and an address given back under unfinished work.
  virtual std::vector<std::string> violations() const = 0;

  /// Replaces any earlier fault.
  virtual void inject(const Fault& fault) noexcept = 0;
  /// Ends the fault, and returns how many calls it failed.
  virtual std::uint64_t clear_fault() noexcept = 0;
  /// Sets how much memory another process holds. Fails if that much is not free.
  virtual Status set_neighbour_bytes(std::size_t bytes) noexcept = 0;

  /// Queues one unit of work, as a kernel launch would. On a capturing stream nothing runs, so the
  /// ticket is the default one.
  virtual Result<Ticket> queue_work(NativeStream stream, const Touch& touch = {}) noexcept = 0;
  /// Finishes the work, and all that is ordered before it.
  virtual void complete(Ticket work) noexcept = 0;
  /// The same for all that the stream has queued.
  virtual Status complete_stream(NativeStream stream) noexcept = 0;
  /// The same for every stream of the device.
  virtual void complete_all() noexcept = 0;
  /// Whether the work has been completed or waited for. Asking finishes nothing.
  virtual bool finished(Ticket work) const noexcept = 0;
  /// Whether the work has finished, or must before whatever the stream queues next starts.
  virtual Result<bool> ordered_before(Ticket work, NativeStream stream) const noexcept = 0;

  /// While it is on, queries, records and waits on the stream return kCapturing, and one on the
  /// whole device is a violation.
  virtual Status set_capturing(NativeStream stream, bool capturing) noexcept = 0;
  /// The graph that the stream is capturing. After the capture it lives as long as the result does.
  virtual Result<std::shared_ptr<void>> hold_graph(NativeStream stream) noexcept = 0;

 protected:
  using Device::Device;
};

}  // namespace snugfit
