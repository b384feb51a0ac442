#include "device/cuda/stream_device.hpp"

namespace snugfit::detail::cuda {
namespace {

// A capture in global mode restricts every thread, whichever GPU it works on.
constinit std::atomic<int> captures_in_process{0};

CUstream to_stream(NativeStream stream) { return static_cast<CUstream>(stream); }
CUevent to_event(NativeEvent event) { return static_cast<CUevent>(event); }

/// This is the one question that is harmless on any stream during any capture.
Result<bool> query_capture(const Driver& cu, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = cu.cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
    return Error(ErrorCode::kCapturing,
                 "the legacy stream cannot be used while a blocking stream captures a graph");
  }
  SNUGFIT_TRY(cu.check(result, "cuStreamIsCapturing"));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

Result<bool> readiness(const Driver& cu, CUresult result, const char* call) {
  if (result == CUDA_ERROR_NOT_READY) return false;
  SNUGFIT_TRY(cu.check(result, call));
  return true;
}

/// It does not wait for the legacy stream, nor hold it up during a capture.
Result<CUstream> create_non_blocking_stream(const Driver& cu) {
  CUstream stream = nullptr;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

}  // namespace

StreamDevice::StreamDevice(DeviceInfo info, Context context)
    : CudaDevice(std::move(info)), context_(std::move(context)) {
  possible_captures_ = 1;  // Any code in the process may begin one.
}

StreamDevice::~StreamDevice() {
  (void)context_.run([&](const Driver& cu) -> Status {
    for (CUevent event : idle_events_) cu.cuEventDestroy(event);
    if (private_stream_ != nullptr) cu.cuStreamDestroy(private_stream_);
    return {};
  });
}

std::atomic<int>& StreamDevice::active_captures() noexcept { return captures_in_process; }

Result<bool> StreamDevice::is_capturing(NativeStream stream) {
  return context_.enter([&](const Driver& cu) { return query_capture(cu, to_stream(stream)); });
}

Result<std::shared_ptr<CapturedGraph>> StreamDevice::capture_on(NativeStream stream) {
  const Result<bool> capturing = is_capturing(stream);
  if (capturing) return *capturing ? graphs_.graph_on(to_stream(stream)) : nullptr;
  if (capturing.error().code() == ErrorCode::kCapturing) {
    // A program may be compiled to mean this one by its default stream.
    const Result<bool> own = is_capturing(CU_STREAM_PER_THREAD);
    if (own && *own) return graphs_.graph_on(CU_STREAM_PER_THREAD);
  }
  return capturing.error();
}

template <typename Body>
auto StreamDevice::outside_capture(NativeStream stream, Body body) {
  return context_.run([&](const Driver& cu) -> decltype(body(cu)) {
    const Result<bool> capturing = query_capture(cu, to_stream(stream));
    if (!capturing) return capturing.error();
    if (*capturing) {
      return Error(ErrorCode::kCapturing,
                   "the stream is capturing a graph, which this call would break");
    }
    return body(cu);
  });
}

Result<NativeStream> StreamDevice::create_stream() {
  const Result<CUstream> stream = context_.run(create_non_blocking_stream);
  if (!stream) return stream.error();
  return *stream;
}

Status StreamDevice::destroy_stream(NativeStream stream) {
  if (is_default_stream(stream) || is_per_thread_stream(stream)) {
    return Error(ErrorCode::kInvalidArgument, "a default stream cannot be destroyed");
  }
  return outside_capture(
      stream, [&](const Driver& cu) { return SNUGFIT_CU(cu, cuStreamDestroy, to_stream(stream)); });
}

Result<bool> StreamDevice::stream_idle(NativeStream stream) {
  return outside_capture(stream, [&](const Driver& cu) {
    return readiness(cu, cu.cuStreamQuery(to_stream(stream)), "cuStreamQuery");
  });
}

Status StreamDevice::synchronize_stream(NativeStream stream) {
  return outside_capture(stream, [&](const Driver& cu) {
    return SNUGFIT_CU(cu, cuStreamSynchronize, to_stream(stream));
  });
}

Status StreamDevice::do_synchronize() {
  return context_.run(
      [](const Driver& cu) { return cu.check(cu.cuCtxSynchronize(), "cuCtxSynchronize"); });
}

std::optional<std::uint64_t> StreamDevice::stream_id(NativeStream stream) {
  const auto id = context_.enter([&](const Driver& cu) -> Result<std::optional<std::uint64_t>> {
    if (cu.get_stream_id == nullptr) return std::nullopt;
    const Result<bool> capturing = query_capture(cu, to_stream(stream));
    unsigned long long found = 0;
    if (!capturing || *capturing || cu.get_stream_id(to_stream(stream), &found) != CUDA_SUCCESS) {
      return std::nullopt;
    }
    return found;
  });
  return id ? *id : std::nullopt;
}

bool StreamDevice::default_stream_waits_for(NativeStream stream) {
  if (is_default_stream(stream) || is_per_thread_stream(stream)) return true;
  unsigned flags = 0;
  const Status asked = context_.enter([&](const Driver& cu) {
    return SNUGFIT_CU(cu, cuStreamGetFlags, to_stream(stream), &flags);
  });
  return asked && (flags & CU_STREAM_NON_BLOCKING) == 0;
}

bool StreamDevice::is_default_stream(NativeStream stream) const noexcept {
  return stream == nullptr || stream == CU_STREAM_LEGACY;
}

bool StreamDevice::is_per_thread_stream(NativeStream stream) const noexcept {
  return stream == CU_STREAM_PER_THREAD;
}

Result<CUevent> StreamDevice::take_event(const Driver& cu) {
  const std::lock_guard lock(mutex_);
  CUevent event = nullptr;
  if (!idle_events_.empty()) {
    event = idle_events_.back();
    idle_events_.pop_back();
    return event;
  }
  if (event_count_ == idle_events_.capacity()) idle_events_.reserve(2 * event_count_ + 16);
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuEventCreate, &event, CU_EVENT_DISABLE_TIMING));
  ++event_count_;
  return event;
}

// A pending event may be reused: recording it again leaves earlier waits alone.
void StreamDevice::release_event(NativeEvent event) noexcept {
  const std::lock_guard lock(mutex_);
  idle_events_.push_back(to_event(event));
}

template <typename Record>
Result<NativeEvent> StreamDevice::recorded_event(const Driver& cu, Record record) {
  const Result<CUevent> event = take_event(cu);
  if (!event) return event.error();
  ScopeExit put_back([&] { release_event(*event); });
  SNUGFIT_TRY(record(*event));
  put_back.dismiss();
  return *event;
}

Result<NativeEvent> StreamDevice::record_event(NativeStream stream) {
  return outside_capture(stream, [&](const Driver& cu) {
    return recorded_event(
        cu, [&](CUevent event) { return SNUGFIT_CU(cu, cuEventRecord, event, to_stream(stream)); });
  });
}

Result<NativeEvent> StreamDevice::do_record_device_event() {
  return context_.run([&](const Driver& cu) -> Result<NativeEvent> {
    if (cu.record_context_event == nullptr) {
      return Error(ErrorCode::kUnsupported, "device-wide events need a CUDA 12.5 driver");
    }
    return recorded_event(cu, [&](CUevent event) {
      return cu.check(cu.record_context_event(context_.native(), event), "cuCtxRecordEvent");
    });
  });
}

Result<bool> StreamDevice::event_done(NativeEvent event) {
  return context_.run([&](const Driver& cu) {
    return readiness(cu, cu.cuEventQuery(to_event(event)), "cuEventQuery");
  });
}

Status StreamDevice::wait_event(NativeStream stream, NativeEvent event) {
  return outside_capture(stream, [&](const Driver& cu) {
    return SNUGFIT_CU(cu, cuStreamWaitEvent, to_stream(stream), to_event(event), 0);
  });
}

Status StreamDevice::synchronize_event(NativeEvent event) {
  return context_.run(
      [&](const Driver& cu) { return SNUGFIT_CU(cu, cuEventSynchronize, to_event(event)); });
}

Result<CUstream> StreamDevice::private_stream(const Driver& cu) {
  const std::lock_guard lock(mutex_);
  if (private_stream_ != nullptr) return private_stream_;
  Result<CUstream> stream = create_non_blocking_stream(cu);
  if (stream) private_stream_ = *stream;
  return stream;
}

// On a capturing stream a transfer becomes part of the graph.
template <typename Enqueue>
Status StreamDevice::transfer(std::size_t bytes, std::optional<NativeStream> stream,
                              Enqueue enqueue) {
  return context_.run([&](const Driver& cu) -> Status {
    if (bytes == 0) return {};
    if (stream) {
      SNUGFIT_TRY(query_capture(cu, to_stream(*stream)));
      return enqueue(cu, to_stream(*stream));
    }
    // Using the legacy stream would break the capture of a blocking one.
    const Result<CUstream> own = query_capture(cu, nullptr) ? CU_STREAM_LEGACY : private_stream(cu);
    if (!own) return own.error();
    SNUGFIT_TRY(enqueue(cu, *own));
    return SNUGFIT_CU(cu, cuStreamSynchronize, *own);
  });
}

// With unified addressing the driver tells the direction from the addresses.
Status StreamDevice::copy(void* to, const void* from, std::size_t bytes, CopyKind,
                          std::optional<NativeStream> stream) {
  return transfer(bytes, stream, [&](const Driver& cu, CUstream on) {
    return SNUGFIT_CU(cu, cuMemcpyAsync, to_device_pointer(to), to_device_pointer(from), bytes, on);
  });
}

Status StreamDevice::fill(void* to, std::uint8_t value, std::size_t bytes,
                          std::optional<NativeStream> stream) {
  return transfer(bytes, stream, [&](const Driver& cu, CUstream on) {
    return SNUGFIT_CU(cu, cuMemsetD8Async, to_device_pointer(to), value, bytes, on);
  });
}

}  // namespace snugfit::detail::cuda
