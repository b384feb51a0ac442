// What the driver's small calls cost: those that an allocator might make for every request.
#include <span>

#include "driver.hpp"
#include "figures.hpp"
#include "parts.hpp"

#define TIME_IDLE(function, ...) time_idle(#function, [&] { MUST(function, __VA_ARGS__); })

namespace gpu_probe {
namespace {

void print_cost(const char* call, const std::string& condition, double seconds) {
  Row("Nanoseconds a driver call")
      .add("call", call)
      .add("GPU", condition)
      .add("median", seconds * 1e9)
      .print();
}

/// In batches, since some calls take less time than reading the clock.
template <typename Call>
void time_idle(const char* name, Call call) {
  constexpr int kBatch = 100;
  const double seconds = median_of(21, [&] {
    MUST(cuCtxSynchronize);
    return seconds_of([&] {
      for (int count = 0; count < kBatch; ++count) call();
    });
  });
  print_cost(name, "idle", seconds / kBatch);
}

/// The driver may answer from memory for a stream that has been given nothing since it last looked.
template <typename Call>
void time_after_work(const char* name, std::span<const CUstream> streams, Call call) {
  CUdeviceptr scratch = 0;
  MUST(cuMemAlloc, &scratch, streams.size());
  const double seconds = median_of(201, [&] {
    MUST(cuCtxSynchronize);
    CUdeviceptr byte = scratch;
    for (const CUstream stream : streams) MUST(cuMemsetD8Async, byte++, 0, 1, stream);
    return seconds_of(call);
  });
  const std::size_t count = streams.size();
  print_cost(name, "new work on " + (count == 1 ? "1 stream" : std::to_string(count) + " streams"),
             seconds);
}

CUstream new_stream() {
  CUstream stream = nullptr;
  MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

CUevent new_event() {
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  return event;
}

void time_context_events([[maybe_unused]] CUcontext context, [[maybe_unused]] CUstream stream) {
#if CUDA_VERSION >= 12050
  if (find_if_present("cuCtxRecordEvent") != nullptr) {
    const CUevent event = new_event();
    const auto record = [&] { MUST(cuCtxRecordEvent, context, event); };
    time_idle("cuCtxRecordEvent", record);
    std::vector<CUstream> streams{stream};
    for (const std::size_t count : {1, 8, 64}) {
      while (streams.size() < count) streams.push_back(new_stream());
      time_after_work("cuCtxRecordEvent", streams, record);
    }
    return;
  }
#endif
  std::cerr << "not timed: cuCtxRecordEvent needs the driver and the headers of CUDA 12.5\n";
}

}  // namespace

bool time_calls(const Input& input) {
  auto context = static_cast<CUcontext>(input.device->context());
  const CUstream stream = new_stream();
  const CUevent event = new_event();
  CUstreamCaptureStatus status{};
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::size_t free = 0;
  std::size_t total = 0;

  TIME_IDLE(cuStreamIsCapturing, stream, &status);
  TIME_IDLE(cuEventRecord, event, stream);
  time_after_work("cuEventRecord", {&stream, 1}, [&] { MUST(cuEventRecord, event, stream); });
  TIME_IDLE(cuEventQuery, event);
  TIME_IDLE(cuEventSynchronize, event);
  TIME_IDLE(cuStreamWaitEvent, stream, event, 0);
  TIME_IDLE(cuStreamQuery, stream);
  TIME_IDLE(cuStreamSynchronize, stream);
  TIME_IDLE(cuCtxGetCurrent, &context);
  TIME_IDLE(cuThreadExchangeStreamCaptureMode, &mode);
  TIME_IDLE(cuMemGetInfo, &free, &total);
  time_idle("cuCtxPushCurrent and pop", [&] {
    MUST(cuCtxPushCurrent, context);
    MUST(cuCtxPopCurrent, &context);
  });
  time_idle("cuEventCreate and destroy", [] { MUST(cuEventDestroy, new_event()); });
  time_idle("cuStreamCreate and destroy", [] { MUST(cuStreamDestroy, new_stream()); });
  time_context_events(context, stream);
  return true;
}

}  // namespace gpu_probe
