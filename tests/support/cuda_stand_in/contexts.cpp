// Start-up, errors, GPUs and contexts.
#include <cstdio>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

Context& living_context(Id id) {
  Context& context = living(state().contexts, id, "no such context", CUDA_ERROR_INVALID_CONTEXT);
  require(context.references > 0, "the context was destroyed", CUDA_ERROR_CONTEXT_IS_DESTROYED);
  return context;
}

Id new_context(int gpu) {
  state().contexts[++state().clock].gpu = gpu;
  return state().clock;
}

void drop_reference(Id id) {
  if (living_context(id).references == 1) {
    finish_context(id);
    State& s = state();
    s.abandoned += std::erase_if(s.ranges, [&](auto& it) { return it.second.context == id; }) +
                   std::erase_if(s.events, [&](auto& it) { return it.second.context == id; }) +
                   std::erase_if(s.streams, [&](auto& it) { return it.second->context == id; });
    s.contexts[id].default_streams.clear();
    s.contexts[id].faulted = false;
  }
  --state().contexts[id].references;
}

void describe_error(CUresult error, const char** name) {
  switch (error) {
#define NAMED(code) \
  case code:        \
    *name = #code;  \
    return;
    NAMED(CUDA_SUCCESS)
    NAMED(CUDA_ERROR_INVALID_VALUE)
    NAMED(CUDA_ERROR_OUT_OF_MEMORY)
    NAMED(CUDA_ERROR_NOT_INITIALIZED)
    NAMED(CUDA_ERROR_INVALID_CONTEXT)
    NAMED(CUDA_ERROR_INVALID_HANDLE)
    NAMED(CUDA_ERROR_ILLEGAL_ADDRESS)
    NAMED(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
    NAMED(CUDA_ERROR_OPERATING_SYSTEM)
    NAMED(CUDA_ERROR_NOT_PERMITTED)
    NAMED(CUDA_ERROR_NOT_SUPPORTED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
    NAMED(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
    NAMED(CUDA_ERROR_UNKNOWN)
#undef NAMED
    default:
      *name = nullptr;
      answer(CUDA_ERROR_INVALID_VALUE);
  }
}

}  // namespace

Id current_context_id() {
  require(!this_thread().contexts.empty(), "no context is current", CUDA_ERROR_INVALID_CONTEXT);
  return this_thread().contexts.back();
}

Context& current_context() { return living_context(current_context_id()); }

void require_gpu(int gpu) {
  require(gpu >= 0 && gpu < state().config.gpus, "no such GPU", CUDA_ERROR_INVALID_DEVICE);
}

int identity_of(int gpu) { return state().config.first_gpu_identity + gpu; }

std::optional<int> visible_gpu(int identity) {
  const int gpu = identity - state().config.first_gpu_identity;
  return gpu >= 0 && gpu < state().config.gpus ? std::optional(gpu) : std::nullopt;
}

}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuGetErrorName(CUresult error, const char** name) {
  return enter(__func__, Needs::kNothing, [&] { describe_error(error, name); });
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return enter(__func__, Needs::kNothing, [&] {
    describe_error(error, text);
    *text = "reported by the stand-in driver";
  });
}

CUresult cuInit(unsigned flags) {
  return enter(__func__, Needs::kNothing, [&] {
    require(flags == 0, "the flags must be 0");
    if (state().config.init_result != CUDA_SUCCESS) answer(state().config.init_result);
    if (state().config.gpus == 0) answer(CUDA_ERROR_NO_DEVICE);
    state().initialised = true;
    watch_process();
  });
}

CUresult cuDriverGetVersion(int* version) {
  return enter(__func__, Needs::kNothing, [&] { *version = state().config.driver_version; });
}

CUresult cuDeviceGetCount(int* count) {
  return enter(__func__, Needs::kInit, [&] { *count = state().config.gpus; });
}

CUresult cuDeviceGet(CUdevice* gpu, int ordinal) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(ordinal);
    *gpu = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    std::snprintf(name, length, "Stand-in (not a GPU)");
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    *uuid = {};
    std::snprintf(uuid->bytes, sizeof uuid->bytes, "GPU-%011d", identity_of(gpu));
  });
}

CUresult cuDeviceTotalMem(std::size_t* bytes, CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    *bytes = state().config.memory_bytes;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    const Config& config = state().config;
    if (attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) {
      require(config.driver_version >= 10020, "the driver is older than this attribute");
      *value = config.maps_pages;
    } else if (attribute == CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) {
      *value = config.has_unified_memory;
    } else if (const std::optional<bool> claims = claims_handle_flag(attribute)) {
      *value = *claims;
    } else {
      *value = attribute == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING ||
               attribute == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
#if CUDA_VERSION >= 12000
      *value |= attribute == CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED;
#endif
    }
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice gpu, CUdevice peer) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    require_gpu(peer);
    *can = gpu != peer && state().config.has_peer_access;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    Id& id = state().primary_contexts[gpu];
    if (id == 0) id = new_context(gpu);
    ++state().contexts[id].references;
    *context = reinterpret_cast<CUcontext>(id);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned* flags, int* active) {
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    *flags = 0;
    *active = state().contexts.count(state().primary_contexts[gpu]) > 0;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  return enter(__func__, Needs::kInit, [&] { drop_reference(state().primary_contexts[gpu]); });
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice gpu) {
#else
CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice gpu) {
#endif
  return enter(__func__, Needs::kInit, [&] {
    require_gpu(gpu);
    const Id id = new_context(gpu);
    state().contexts[id].references = 1;
    this_thread().contexts.push_back(id);
    *context = reinterpret_cast<CUcontext>(id);
  });
}

CUresult cuCtxDestroy(CUcontext context) {
  return enter(__func__, Needs::kInit, [&] {
    drop_reference(id_of(context));
    std::erase(this_thread().contexts, id_of(context));
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return enter(__func__, Needs::kInit, [&] {
    living_context(id_of(context));
    this_thread().contexts.push_back(id_of(context));
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return enter(__func__, Needs::kInit, [&] {
    const Id popped = current_context_id();
    if (context != nullptr) *context = reinterpret_cast<CUcontext>(popped);
    this_thread().contexts.pop_back();
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return enter(__func__, Needs::kInit, [&] {
    if (context != nullptr) living_context(id_of(context));
    std::vector<Id>& stack = this_thread().contexts;
    if (!stack.empty()) stack.pop_back();
    if (context != nullptr) stack.push_back(id_of(context));
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return enter(__func__, Needs::kInit, [&] {
    const std::vector<Id>& stack = this_thread().contexts;
    *context = reinterpret_cast<CUcontext>(stack.empty() ? 0 : stack.back());
  });
}

CUresult cuCtxGetDevice(CUdevice* gpu) {
  return enter(__func__, Needs::kInit, [&] { *gpu = current_context().gpu; });
}
