// A TensorFlow PluggableDevice, /device:SNUGFIT:0, whose memory comes from snugfit.
//
// It runs on any snugfit device that can copy: the host by default, or a vendor's own plug-in with
// SNUGFIT_CONF=device=PATH. It has no kernels, and each copy finishes before its call returns, so
// streams and events have nothing to do. A vendor who queues work names the stream in `allocate`
// and `deallocate`, and the pool then keeps reuse in order.

#include <tensorflow/c/experimental/stream_executor/stream_executor.h>

#include <cstdint>
#include <cstdio>
#include <new>
#include <optional>
#include <vector>

#include "snugfit/config.hpp"

namespace {

using snugfit::CopyKind;
using Memory = SP_DeviceMemoryBase;

// TensorFlow frees tensors until the process ends, so this is never destroyed.
snugfit::AllocatorStack* stack = nullptr;

snugfit::Allocator& allocator() { return *stack->top; }

void pass_on(const snugfit::Status& result, TF_Status* status) {
  if (!result) TF_SetStatus(status, TF_INTERNAL, result.error().message());
}

// TensorFlow's memory callbacks cannot return a reason, so the user reads it here.
void print(const snugfit::Error& error) { std::fprintf(stderr, "snugfit: %s\n", error.message()); }

void allocate(const SP_Device*, uint64_t bytes, int64_t /*memory_space*/, Memory* memory) {
  const snugfit::Result<void*> block = allocator().allocate(bytes);
  if (!block) print(block.error());
  memory->struct_size = SP_DEVICE_MEMORY_BASE_STRUCT_SIZE;
  memory->opaque = block ? *block : nullptr;
  memory->size = block ? bytes : 0;
}

// By pointer alone: the size that TensorFlow passes is not the allocation's.
void deallocate(const SP_Device*, Memory* memory) {
  if (const snugfit::Status freed = allocator().deallocate(memory->opaque); !freed) {
    print(freed.error());
  }
}

TF_Bool get_allocator_stats(const SP_Device*, SP_AllocatorStats* out) {
  const snugfit::Stats stats = allocator().stats();
  out->struct_size = SP_ALLOCATORSTATS_STRUCT_SIZE;
  out->num_allocs = static_cast<int64_t>(stats.allocation_count);
  out->bytes_in_use = static_cast<int64_t>(stats.live_bytes);
  out->peak_bytes_in_use = static_cast<int64_t>(stats.peak_live_bytes);
  out->largest_alloc_size = static_cast<int64_t>(stats.largest_allocation);
  out->has_bytes_limit = 1;
  out->bytes_limit = static_cast<int64_t>(stats.limit_bytes);
  out->bytes_reserved = static_cast<int64_t>(stats.held_bytes);
  out->peak_bytes_reserved = static_cast<int64_t>(stats.peak_held_bytes);
  out->largest_free_block_bytes = static_cast<int64_t>(stats.largest_free_block);
  return true;
}

TF_Bool device_memory_usage(const SP_Device*, int64_t* free, int64_t* total) {
  const snugfit::Stats stats = allocator().stats();
  *total = static_cast<int64_t>(stats.limit_bytes);
  *free = *total - static_cast<int64_t>(stats.live_bytes);
  return true;
}

void copy(void* to, const void* from, uint64_t bytes, CopyKind kind, TF_Status* status) {
  pass_on(allocator().device()->copy(to, from, bytes, kind, std::nullopt), status);
}

void copy_out(const SP_Device*, void* to, const Memory* from, uint64_t bytes, TF_Status* status) {
  copy(to, from->opaque, bytes, CopyKind::kDeviceToHost, status);
}

void copy_in(const SP_Device*, Memory* to, const void* from, uint64_t bytes, TF_Status* status) {
  copy(to->opaque, from, bytes, CopyKind::kHostToDevice, status);
}

void copy_within(const SP_Device*, Memory* to, const Memory* from, uint64_t bytes,
                 TF_Status* status) {
  copy(to->opaque, from->opaque, bytes, CopyKind::kDeviceToDevice, status);
}

/// The queued form of a copy.
template <auto Copy, typename... Arguments>
void on_stream(const SP_Device* device, SP_Stream, Arguments... arguments) {
  Copy(device, arguments...);
}

void fill(const SP_Device*, SP_Stream, Memory* to, uint8_t value, uint64_t bytes,
          TF_Status* status) {
  pass_on(allocator().device()->fill(to->opaque, value, bytes, std::nullopt), status);
}

void fill32(const SP_Device* device, SP_Stream, Memory* to, uint32_t value, uint64_t bytes,
            TF_Status* status) {
  const std::vector<uint32_t> words((bytes + 3) / 4, value);
  copy_in(device, to, words.data(), bytes, status);
}

TF_Bool host_callback(const SP_Device*, SP_Stream, SE_StatusCallbackFn callback, void* argument) {
  TF_Status* const status = TF_NewStatus();
  callback(argument, status);
  const bool succeeded = TF_GetCode(status) == TF_OK;
  TF_DeleteStatus(status);
  return succeeded;
}

/// Converts to any callback that returns nothing. A status is OK unless it is set.
constexpr auto kNothing = [](auto...) {};

constexpr auto kHostAlignment = std::align_val_t{64};

void create_stream_executor(const SP_Platform*, SE_CreateStreamExecutorParams* params, TF_Status*) {
  SP_StreamExecutor& executor = *params->stream_executor;
  executor.struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;

  executor.allocate = allocate;
  executor.deallocate = deallocate;
  executor.get_allocator_stats = get_allocator_stats;
  executor.device_memory_usage = device_memory_usage;
  executor.host_memory_allocate = [](const SP_Device*, uint64_t bytes) {
    return ::operator new(bytes, kHostAlignment, std::nothrow);
  };
  executor.host_memory_deallocate = [](const SP_Device*, void* memory) {
    ::operator delete(memory, kHostAlignment);
  };

  executor.sync_memcpy_dtoh = copy_out;
  executor.sync_memcpy_htod = copy_in;
  executor.sync_memcpy_dtod = copy_within;
  executor.memcpy_dtoh = on_stream<copy_out>;
  executor.memcpy_htod = on_stream<copy_in>;
  executor.memcpy_dtod = on_stream<copy_within>;
  executor.memset = fill;
  executor.memset32 = fill32;
  executor.mem_zero = [](const SP_Device* device, SP_Stream stream, Memory* to, uint64_t bytes,
                         TF_Status* status) { fill(device, stream, to, 0, bytes, status); };
  executor.host_callback = host_callback;

  // Handles need only be other than null.
  executor.create_stream = [](const SP_Device*, SP_Stream* stream, TF_Status*) {
    *stream = reinterpret_cast<SP_Stream>(stack);
  };
  executor.create_event = [](const SP_Device*, SP_Event* event, TF_Status*) {
    *event = reinterpret_cast<SP_Event>(stack);
  };
  executor.get_event_status = [](const SP_Device*, SP_Event) { return SE_EVENT_COMPLETE; };
  executor.destroy_stream = kNothing;
  executor.create_stream_dependency = kNothing;
  executor.get_stream_status = kNothing;
  executor.destroy_event = kNothing;
  executor.record_event = kNothing;
  executor.wait_for_event = kNothing;
  executor.block_host_for_event = kNothing;
  executor.block_host_until_done = kNothing;
  executor.synchronize_all_activity = kNothing;
}

void create_device(const SP_Platform*, SE_CreateDeviceParams* params, TF_Status*) {
  params->device->struct_size = SP_DEVICE_STRUCT_SIZE;
  params->device->ordinal = params->ordinal;
  params->device->hardware_name = allocator().device()->info().description.c_str();
}

}  // namespace

extern "C" {

void SE_InitPlugin(SE_PlatformRegistrationParams* params, TF_Status*) {
  const snugfit::Result<snugfit::AllocatorStack> opened = snugfit::open_allocator();
  // TensorFlow aborts if this call fails, so a bad option leaves the platform with no device.
  if (opened) {
    stack = new snugfit::AllocatorStack(*opened);
  } else {
    print(opened.error());
  }

  SP_Platform& platform = *params->platform;
  platform.struct_size = SP_PLATFORM_STRUCT_SIZE;
  platform.name = "SNUGFIT_EXAMPLE";
  platform.type = "SNUGFIT";
  platform.use_bfc_allocator = false;  // Each tensor comes to us, not to TensorFlow's own pool.

  SP_PlatformFns& functions = *params->platform_fns;
  functions.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  functions.get_device_count = [](const SP_Platform*, int* count, TF_Status*) {
    *count = stack != nullptr ? 1 : 0;
  };
  functions.create_device = create_device;
  functions.create_device_fns = [](const SP_Platform*, SE_CreateDeviceFnsParams* out, TF_Status*) {
    out->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  functions.create_stream_executor = create_stream_executor;
  functions.destroy_device = kNothing;
  functions.destroy_device_fns = kNothing;
  functions.destroy_stream_executor = kNothing;
  params->destroy_platform = kNothing;
  params->destroy_platform_fns = kNothing;
}

/// For ctypes: TensorFlow asks for statistics only when its own pool is in use.
std::size_t snugfit_tensorflow_live_bytes() { return allocator().stats().live_bytes; }

}  // extern "C"
