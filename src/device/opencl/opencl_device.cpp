#include "snugfit/opencl_device.hpp"

#include <algorithm>
#include <bit>
#include <chrono>
#include <climits>
#include <thread>
#include <unordered_map>

#include "core/address.hpp"
#include "core/fork.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "device/opencl/driver.hpp"

namespace snugfit {
namespace {

using detail::opencl_status;
using detail::OpenClDriver;
using detail::ScopeExit;

using Clock = std::chrono::steady_clock;

// How long stream_idle() gives the driver to retire a marker that it has passed to the device. On a
// CPU that takes one of the driver's threads, which may first have to wait for a core.
constexpr std::chrono::microseconds kMarkerPatience{200};
constexpr std::chrono::microseconds kMarkerPatienceOnCpu{250'000};

// A driver function's name, for errors, and then the function.
#define FUNCTION(name) #name, cl_.name

cl_command_queue to_queue(NativeStream stream) { return static_cast<cl_command_queue>(stream); }

class SvmDevice final : public OpenClDevice {
 public:
  SvmDevice(DeviceInfo info, const OpenClDriver& driver, cl_context context, cl_device_id device)
      : OpenClDevice(std::move(info)),
        cl_(driver),
        context_(context),
        device_(device),
        on_cpu_((driver.device_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0) {
    cl_.clRetainContext(context_);
  }

  ~SvmDevice() override {
    if (!cl_.life->callable()) return;
    if (own_queue_ != nullptr) cl_.clReleaseCommandQueue(own_queue_);
    cl_.clReleaseContext(context_);
  }

  Status start() {
    const Result<NativeStream> queue = create_stream();
    if (!queue) return queue.error();
    own_queue_ = to_queue(*queue);
    return {};
  }

  void* context() const noexcept override { return context_; }
  void* device_id() const noexcept override { return device_; }

  Result<NativeStream> create_stream() override {
    SNUGFIT_TRY(check_callable());
    cl_int code = CL_SUCCESS;
    cl_command_queue queue =
        cl_.clCreateCommandQueueWithProperties(context_, device_, nullptr, &code);
    SNUGFIT_TRY(opencl_status("clCreateCommandQueueWithProperties", code));
    return queue;
  }

  Status destroy_stream(NativeStream stream) override {
    if (!cl_.life->callable()) return {};
    return call(FUNCTION(clReleaseCommandQueue), to_queue(stream));
  }

  /// OpenCL cannot ask a queue, so this watches a marker. It may miss that a queue is idle, which
  /// is safe, but never claims it wrongly.
  Result<bool> stream_idle(NativeStream stream) override {
    const Result<NativeEvent> marker = record_event(stream);
    if (!marker) return marker.error();
    const ScopeExit release([&] { release_event(*marker); });
    const Clock::time_point start = Clock::now();
    while (true) {
      const Clock::duration waited = Clock::now() - start;
      const Result<cl_int> progress = progress_of(*marker);
      if (!progress) return progress.error();
      if (*progress == CL_COMPLETE) return true;
      // A marker that is still queued after a flush is held back by earlier work.
      if (*progress == CL_QUEUED || waited > (on_cpu_ ? kMarkerPatienceOnCpu : kMarkerPatience)) {
        return false;
      }
      if (waited < kMarkerPatience) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(kMarkerPatience);
      }
    }
  }

  Status synchronize_stream(NativeStream stream) override {
    return call(FUNCTION(clFinish), to_queue(stream));
  }

  /// An out-of-order queue does not order a block's next use after its last, so it is treated like
  /// a handle that nobody vouches for: each free records a marker, and reuse waits for it.
  bool is_per_thread_stream(NativeStream stream) const noexcept override {
    return is_out_of_order(to_queue(stream));
  }

  Result<NativeEvent> record_event(NativeStream stream) override {
    cl_event event = nullptr;
    SNUGFIT_TRY(call(FUNCTION(clEnqueueMarkerWithWaitList), to_queue(stream), 0, nullptr, &event));
    ScopeExit release([&] { release_event(event); });
    // Unflushed work may never start, and another queue's wait for it would never end.
    SNUGFIT_TRY(call(FUNCTION(clFlush), to_queue(stream)));
    release.dismiss();
    return event;
  }

  Result<bool> event_done(NativeEvent event) override {
    const Result<cl_int> progress = progress_of(event);
    if (!progress) return progress.error();
    return *progress == CL_COMPLETE;
  }

  Status wait_event(NativeStream stream, NativeEvent event) override {
    const auto awaited = static_cast<cl_event>(event);
    return call(FUNCTION(clEnqueueBarrierWithWaitList), to_queue(stream), 1, &awaited, nullptr);
  }

  Status synchronize_event(NativeEvent event) override {
    const auto awaited = static_cast<cl_event>(event);
    return call(FUNCTION(clWaitForEvents), 1, &awaited);
  }

  void release_event(NativeEvent event) noexcept override {
    if (cl_.life->callable()) cl_.clReleaseEvent(static_cast<cl_event>(event));
  }

  Status copy(void* to, const void* from, std::size_t bytes, CopyKind,
              std::optional<NativeStream> stream) override {
    if (bytes == 0) return {};
    return enqueue(stream, [&](cl_command_queue queue) {
      return call(FUNCTION(clEnqueueSVMMemcpy), queue, CL_FALSE, to, from, bytes, 0, nullptr,
                  nullptr);
    });
  }

  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override {
    if (bytes == 0) return {};
    return enqueue(stream, [&](cl_command_queue queue) {
      return call(FUNCTION(clEnqueueSVMMemFill), queue, to, &value, sizeof value, bytes, 0, nullptr,
                  nullptr);
    });
  }

 private:
  Status check_callable() const { return cl_.life->check(info().name); }

  template <typename... Parameters>
  Status call(const char* what, cl_int (*function)(Parameters...),
              std::type_identity_t<Parameters>... arguments) const {
    SNUGFIT_TRY(check_callable());
    return opencl_status(what, function(arguments...));
  }

  Result<cl_int> progress_of(NativeEvent event) const {
    cl_int progress = CL_QUEUED;
    SNUGFIT_TRY(call(FUNCTION(clGetEventInfo), static_cast<cl_event>(event),
                     CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, nullptr));
    if (progress >= CL_COMPLETE) return progress;
    return Error(ErrorCode::kDeviceError, "queued work on device " + info().name +
                                              " failed with OpenCL error " +
                                              std::to_string(progress));
  }

  bool is_out_of_order(cl_command_queue queue) const noexcept {
    cl_command_queue_properties properties = 0;
    if (!cl_.life->callable()) return false;
    cl_.clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, nullptr);
    return (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
  }

  template <typename Command>
  Status enqueue(std::optional<NativeStream> stream, Command command) {
    if (!stream) {
      SNUGFIT_TRY(command(own_queue_));
      return synchronize_stream(own_queue_);
    }
    cl_command_queue queue = to_queue(*stream);
    if (!is_out_of_order(queue)) return command(queue);
    SNUGFIT_TRY(call(FUNCTION(clEnqueueBarrierWithWaitList), queue, 0, nullptr, nullptr));
    SNUGFIT_TRY(command(queue));
    return call(FUNCTION(clEnqueueBarrierWithWaitList), queue, 0, nullptr, nullptr);
  }

  /// Drivers need not align beyond 128 bytes, and PoCL refuses to, so each allocation is padded.
  Result<void*> do_allocate(std::size_t bytes) override {
    SNUGFIT_TRY(check_callable());
    const std::size_t alignment = info().plain_alignment;
    void* base = cl_.clSVMAlloc(context_, CL_MEM_READ_WRITE, bytes + alignment, 0);
    if (base == nullptr) {
      return Error(ErrorCode::kOutOfMemory, "clSVMAlloc refused " + format_bytes(bytes));
    }
    ScopeExit undo([&] { cl_.clSVMFree(context_, base); });
    void* address = detail::to_pointer(detail::align_up(detail::to_address(base), alignment));
    const std::lock_guard lock(mutex_);
    bases_.emplace(address, base);
    undo.dismiss();
    return address;
  }

  Status do_deallocate(void* address, std::size_t) override {
    std::unique_lock lock(mutex_);
    const auto entry = bases_.extract(address);
    lock.unlock();
    if (entry.empty()) {
      return Error(ErrorCode::kInvalidArgument,
                   detail::format_address(address) + " is no allocation of device " + info().name);
    }
    if (cl_.life->callable()) cl_.clSVMFree(context_, entry.mapped());
    return {};
  }

  const OpenClDriver cl_;
  const cl_context context_;
  const cl_device_id device_;
  const bool on_cpu_;
  cl_command_queue own_queue_ = nullptr;    // For copies and fills that name no stream.
  std::unordered_map<void*, void*> bases_;  // What the driver gave, by aligned address.
  detail::ForkSafeMutex mutex_{detail::LockRank::kDevice};
};

#undef FUNCTION

Result<cl_device_id> choose_device(const OpenClDriver& cl, const OpenClOptions& options) {
  const auto devices = cl.devices(static_cast<cl_context>(options.context));
  cl.life->watch_for_exit();
  if (!devices) return devices.error();
  if (devices->empty()) {
    return Error(ErrorCode::kNotFound,
                 "there is no OpenCL device; install a driver, such as Debian's pocl-opencl-icd");
  }
  if (options.ordinal < 0 || static_cast<std::size_t>(options.ordinal) >= devices->size()) {
    return Error(ErrorCode::kNotFound, "there is no OpenCL device " +
                                           std::to_string(options.ordinal) + "; the last is " +
                                           std::to_string(devices->size() - 1));
  }
  return (*devices)[options.ordinal];
}

Result<cl_context> retained_context(const OpenClDriver& cl, cl_context given, cl_device_id device) {
  if (given != nullptr) {
    SNUGFIT_TRY(opencl_status("clRetainContext", cl.clRetainContext(given)));
    return given;
  }
  cl_int code = CL_SUCCESS;
  cl_context context = cl.clCreateContext(nullptr, 1, &device, nullptr, nullptr, &code);
  SNUGFIT_TRY(opencl_status("clCreateContext", code));
  return context;
}

/// Shared virtual memory belongs to the context, so it is held to every device in that.
Status describe_sizes(const OpenClDriver& cl, cl_context context, DeviceInfo& info) {
  const auto devices = cl.devices(context);
  if (!devices) return devices.error();
  std::size_t alignment = kMinAlignment;
  std::size_t most = kMaxRequestBytes;
  for (cl_device_id device : *devices) {
    const std::size_t bits = cl.device_number<cl_uint>(device, CL_DEVICE_MEM_BASE_ADDR_ALIGN);
    alignment = std::clamp(std::bit_ceil(bits / CHAR_BIT), alignment, kMaxBlockAlignment);
    most = std::min<cl_ulong>(most, cl.device_number(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
  }
  if (most < 2 * alignment) {
    return Error(ErrorCode::kDeviceError, "device " + info.name + " gives " + std::to_string(most) +
                                              " as its CL_DEVICE_MAX_MEM_ALLOC_SIZE");
  }
  info.block_alignment = info.plain_alignment = alignment;
  info.largest_allocation_bytes = detail::round_down(most - alignment, alignment);  // Less padding.
  return {};
}

}  // namespace

Result<std::shared_ptr<OpenClDevice>> OpenClDevice::open(const OpenClOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<OpenClDevice>> {
    DeviceInfo info;
    info.name = "opencl:" + std::to_string(options.ordinal);
    const Result<OpenClDriver> cl = OpenClDriver::load(options.library);
    if (!cl) return cl.error();
    SNUGFIT_TRY(cl->life->check(info.name));
    const Result<cl_device_id> id = choose_device(*cl, options);
    if (!id) return id.error();
    info.description =
        cl->device_text(*id, CL_DEVICE_NAME) + ", " + cl->device_text(*id, CL_DEVICE_VERSION);
    const cl_ulong abilities = cl->device_number(*id, CL_DEVICE_SVM_CAPABILITIES);
    if ((abilities & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) == 0) {
      return Error(ErrorCode::kUnsupported, "device " + info.name + " (" + info.description +
                                                ") has no shared virtual memory");
    }
    const auto context = retained_context(*cl, static_cast<cl_context>(options.context), *id);
    if (!context) return context.error();
    const ScopeExit release([&] { cl->clReleaseContext(*context); });
    info.backend = "opencl@" + detail::format_address(*context);  // Events stay in their context.
    info.ordinal = options.ordinal;
    info.total_bytes = cl->device_number(*id, CL_DEVICE_GLOBAL_MEM_SIZE);
    SNUGFIT_TRY(describe_sizes(*cl, *context, info));
    info.has_copies = true;
    info.has_streams = true;
    auto device = std::make_shared<SvmDevice>(std::move(info), *cl, *context, *id);
    SNUGFIT_TRY(device->start());
    return device;
  });
}

}  // namespace snugfit
