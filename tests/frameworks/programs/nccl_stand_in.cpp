// As much of NCCL as PyTorch's process groups need to start one rank and register memory.
// Preloaded, it notes what is registered, and runs no collective.

#include <nccl.h>

#include <cstring>
#include <map>
#include <mutex>

namespace {

struct Range {
  std::size_t begin;
  std::size_t bytes;
};

std::mutex mutex;
auto& registered = *new std::map<void*, Range>;  // By handle. It outlives PyTorch's statics.
std::size_t last_handle = 0;

template <typename Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(++last_handle);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memset(id, 0, sizeof *id);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int, ncclConfig_t*) {
  const std::lock_guard lock(mutex);
  *comm = new_handle<ncclComm_t>();
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t, int* count) { return *count = 1, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t, int* rank) { return *rank = 0, ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { return *error = ncclSuccess; }
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclMemAlloc(void** address, std::size_t bytes) {
  return cudaMalloc(address, bytes) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void* address) {
  return cudaFree(address) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommRegister(ncclComm_t, void* address, std::size_t bytes, void** handle) {
  const std::lock_guard lock(mutex);
  registered[*handle = new_handle<void*>()] = {reinterpret_cast<std::size_t>(address), bytes};
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t, void* handle) {
  const std::lock_guard lock(mutex);
  return registered.erase(handle) == 1 ? ncclSuccess : ncclInvalidArgument;
}

std::size_t registered_bytes() {
  const std::lock_guard lock(mutex);
  std::size_t sum = 0;
  for (const auto& [handle, range] : registered) sum += range.bytes;
  return sum;
}

bool is_registered(std::size_t address, std::size_t bytes) {
  const std::lock_guard lock(mutex);
  for (const auto& [handle, range] : registered) {
    if (range.begin <= address && address + bytes <= range.begin + range.bytes) return true;
  }
  return false;
}
}
#pragma GCC visibility pop
