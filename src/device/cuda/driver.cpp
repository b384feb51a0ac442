#include "device/cuda/driver.hpp"

#include <dlfcn.h>

#include "core/fork.hpp"
#include "device/cuda/process_life.hpp"

#define SNUGFIT_QUOTE(symbol) #symbol

namespace snugfit::detail::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";

ErrorCode code_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return ErrorCode::kOutOfMemory;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
      return ErrorCode::kInvalidArgument;
    case CUDA_ERROR_NOT_SUPPORTED:
      return ErrorCode::kUnsupported;
    case CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED:
    case CUDA_ERROR_STREAM_CAPTURE_INVALIDATED:
    case CUDA_ERROR_STREAM_CAPTURE_ISOLATION:
    case CUDA_ERROR_STREAM_CAPTURE_IMPLICIT:
    case CUDA_ERROR_CAPTURED_EVENT:
      return ErrorCode::kCapturing;
    default:
      return ErrorCode::kDeviceError;
  }
}

const char* advice_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
      return ". Earlier work on the GPU faulted; the error is sticky, so restart the process";
    case CUDA_ERROR_NOT_INITIALIZED:
      return ". A process forked after CUDA started cannot use it";
    case CUDA_ERROR_INVALID_HANDLE:
      return ". A stream must be alive and belong to the device's context";
    default:
      return "";
  }
}

template <typename Function>
bool resolve(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  // In older drivers these had no suffix, and the same type.
  for (const char* plain : {"cuDevicePrimaryCtxRelease", "cuDeviceGetUuid", "cuIpcOpenMemHandle"}) {
    if (function == nullptr && symbol == std::string(plain) + "_v2")
      return resolve(library, plain, function);
  }
  return function != nullptr;
}

Status resolve_all(void* library, Driver& driver) {
  const char* missing = nullptr;
#define SNUGFIT_RESOLVE(function) \
  if (!resolve(library, SNUGFIT_QUOTE(function), driver.function)) missing = #function;
  SNUGFIT_CUDA_MAPPING_CALLS(SNUGFIT_RESOLVE)
  driver.has_mapping_calls = std::exchange(missing, nullptr) == nullptr;
  SNUGFIT_CUDA_REQUIRED_CALLS(SNUGFIT_RESOLVE)
#undef SNUGFIT_RESOLVE
  Driver::GraphCalls graph_calls{};
  if (resolve(library, "cuStreamGetCaptureInfo_v2", graph_calls.get_capture_info) &&
      resolve(library, "cuUserObjectCreate", graph_calls.create_user_object) &&
      resolve(library, "cuGraphRetainUserObject", graph_calls.retain_user_object) &&
      resolve(library, "cuUserObjectRelease", graph_calls.release_user_object)) {
    driver.graph_calls = graph_calls;
  }
  resolve(library, "cuStreamGetId", driver.get_stream_id);
  resolve(library, "cuCtxRecordEvent", driver.record_context_event);
  if (missing == nullptr) return {};
  return Error(ErrorCode::kUnsupported, std::string("the NVIDIA driver lacks ") + missing +
                                            ": CUDA 10.1 or later is needed");
}

Status initialise(const Driver& driver) {
  switch (const CUresult result = driver.cuInit(0)) {
    case CUDA_ERROR_NO_DEVICE:
      return Error(ErrorCode::kNotFound,
                   "no CUDA GPU: the NVIDIA driver sees none (CUDA_VISIBLE_DEVICES can hide them)");
    case CUDA_ERROR_STUB_LIBRARY:
      return Error(ErrorCode::kNotFound,
                   "no NVIDIA driver: the libcuda.so.1 that was found is the toolkit's stub");
    case CUDA_ERROR_NOT_INITIALIZED:
      return Error(ErrorCode::kForked, driver.failure(result, "cuInit").message());
    default:
      return driver.check(result, "cuInit");
  }
}

}  // namespace

Result<const Driver*> Driver::load() {
  struct Loaded {
    ForkSafeMutex mutex{LockRank::kDevice};
    Driver driver;
    bool resolved = false;
  };
  Loaded& loaded = process_wide<Loaded>();
  const std::lock_guard lock(loaded.mutex);
  if (!loaded.resolved) {
    void* library = dlopen(kLibrary, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      return Error(ErrorCode::kNotFound, std::string("no NVIDIA driver: ") + dlerror());
    }
    SNUGFIT_TRY(resolve_all(library, loaded.driver));
    loaded.resolved = true;
  }
  SNUGFIT_TRY(initialise(loaded.driver));
  DriverPass::driver_started();
  return &loaded.driver;
}

Error Driver::failure(CUresult result, const char* call) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &meaning);
  const Status described = catching([&]() -> Status {
    std::string text = std::string(call) + " failed with ";
    text += name != nullptr ? name : "CUDA error " + std::to_string(result);
    if (meaning != nullptr) text += std::string(" (") + meaning + ")";
    return Error(code_of(result), text + advice_for(result));
  });
  return described.error();
}

std::string format_version(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace snugfit::detail::cuda
