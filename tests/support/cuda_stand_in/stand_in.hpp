#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// Steers the stand-in for libcuda.so.1, a test double that is stricter than the driver.
///
/// Memory is real host pages, but as on a GPU the host faults on a device address. Queued work runs
/// as late as it may: when something waits for it, or after a few queries. Freeing and unmapping
/// never wait. A call that breaks the driver's contract, or does what the driver does not promise
/// to allow, is a violation; one that nobody takes makes the process exit with status 70. A call
/// after fork or after shutdown aborts, even when lenient, and so does asking for more than 1 GiB
/// of pinned and managed memory in all.
///
/// Memory can be shared between real processes. What has been exported, or is open through legacy
/// IPC, costs one descriptor while it lives; imported memory counts only in its exporter. Another
/// process cannot make this one's work run, so the work before a shared event runs as it is
/// exported or recorded, even on a stalled stream, and an opened event reads as complete.
///
/// A program that is not linked to it finds it through LD_LIBRARY_PATH, and may set
/// CUDA_STAND_IN_GPUS, CUDA_STAND_IN_MEMORY_MIB, CUDA_STAND_IN_FIRST_GPU, CUDA_STAND_IN_LENIENT=1
/// to ignore violations, and CUDA_STAND_IN_RDMA, _DESCRIPTORS and _FABRIC to an Offer's number.
namespace cuda_stand_in {

/// What a GPU makes of a flag of cuMemCreate. Its attribute is 1 unless that is kNone.
enum class Offer { kNone, kWorks, kOnlyClaims };

struct Config {
  int gpus = 2;
  std::size_t memory_bytes = std::size_t{8} << 30;  ///< Of each GPU. Untouched pages cost nothing.
  std::size_t granularity = std::size_t{2} << 20;
  std::size_t address_space_bytes = std::size_t{256} << 30;  ///< For all reservations together.
  int driver_version = 13000;
  bool maps_pages = true;
  bool has_unified_memory = true;
  bool has_peer_access = true;
  CUresult init_result = CUDA_SUCCESS;
  int first_gpu_identity = 0;  ///< Which of the machine's GPUs is 0, as CUDA_VISIBLE_DEVICES sets.
  Offer rdma = Offer::kWorks;  ///< A mere claim fails in cuMemSetAccess, as on WSL2.
  Offer descriptors = Offer::kWorks;  ///< A mere claim fails in the export and the import.
  Offer fabric = Offer::kOnlyClaims;  ///< A mere claim fails in cuMemCreate, as without IMEX.
};

/// What the driver holds for the process, over all GPUs.
struct Usage {
  std::size_t device_bytes = 0;
  std::size_t host_bytes = 0;  ///< Pinned or unified.
  std::size_t reserved_bytes = 0;
  std::size_t mappings = 0;  ///< Allocations that are open through legacy IPC included.
  std::size_t handles = 0;   ///< Physical ones that are not yet released, imports included.
  std::size_t streams = 0;
  std::size_t events = 0;
  std::size_t contexts = 0;
  std::size_t abandoned = 0;  ///< Allocations, streams and events that died with their context.

  friend bool operator==(const Usage&, const Usage&) = default;
};

/// Forgets everything, as in a new process.
void reset(const Config& config = {});
Usage usage();
/// The calls made so far to a function such as "cuMemAlloc", or to any.
std::uint64_t calls(std::string_view function = "");
/// Whether two blocks of that size share a byte, through the same address or through two.
bool overlap(const void* first, const void* second, std::size_t bytes);
/// Each is "function: rule".
std::vector<std::string> take_violations();

/// Makes the `nth` call from now, counted from 1, fail; 0 cancels. With no function named, it
/// counts every call but those that put a thread's state back or name an error.
void fail_call(std::uint64_t nth, CUresult result, std::string_view function = "");
bool failure_is_pending();

/// While a stream of the current context is stalled, only a blocking wait makes its work run.
void stall(CUstream stream, bool stalled = true);
/// The fills, copies and host functions that have yet to run.
std::size_t queued_work();
/// As after a kernel's illegal access.
void fault(CUcontext context);
/// As the driver's own exit handler does.
void shut_down();
bool has_shut_down();

}  // namespace cuda_stand_in
