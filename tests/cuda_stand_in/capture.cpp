// Graph capture: what it forbids, and the replay of what it recorded.
#include <utility>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

[[noreturn]] void invalidate(Capture& capture, const char* rule,
                             CUresult result = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
  capture.valid = false;
  report(rule);
  answer(result);
}

/// The capture of a blocking stream, which the legacy stream would have to wait for.
Capture* capture_that_blocks(const Stream& legacy) {
  if (!legacy.legacy) return nullptr;
  for (const auto& capture : state().captures) {
    for (const std::weak_ptr<Stream>& member : capture->streams) {
      const std::shared_ptr<Stream> stream = member.lock();
      if (stream && stream->blocking && stream->context == legacy.context) return capture.get();
    }
  }
  return nullptr;
}

void join(const std::shared_ptr<Stream>& stream, const std::shared_ptr<Capture>& capture) {
  stream->capture = capture;
  capture->streams.push_back(stream);
}

template <typename Handle>
std::vector<Operation>& find_graph(Handle graph) {
  return living(state().graphs, id_of(graph), "no such graph", CUDA_ERROR_INVALID_VALUE);
}

template <typename Handle>
void add_graph(Handle* graph, std::vector<Operation> operations) {
  state().graphs[++state().clock] = std::move(operations);
  *graph = reinterpret_cast<Handle>(state().clock);
}

template <typename Handle>
void remove_graph(Handle graph) {
  find_graph(graph);
  state().graphs.erase(id_of(graph));
}

}  // namespace

void require_relaxed_mode() {
  const Thread& thread = this_thread();
  if (thread.mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (const auto& capture : state().captures) {
    const bool forbids = capture->thread == thread.serial
                             ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                             : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                   thread.mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (forbids) invalidate(*capture, "during a capture this call needs relaxed mode");
  }
}

void require_not_kept_by_capture(std::uint64_t born) {
  require_relaxed_mode();
  for (const auto& capture : state().captures) {
    if (born < capture->born) invalidate(*capture, "memory was given back during a capture");
  }
}

void require_legacy_stream_usable(const Stream& stream) {
  if (Capture* capture = capture_that_blocks(stream)) {
    invalidate(*capture, "the legacy stream was used while a blocking stream captures",
               CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  }
}

void require_not_capturing(const Stream& stream) {
  require_legacy_stream_usable(stream);
  if (stream.capture) invalidate(*stream.capture, "the stream is capturing");
}

void require_not_captured(const Event& event) {
  if (!event.capture) return;
  invalidate(*event.capture, "the event was recorded in a capture", CUDA_ERROR_CAPTURED_EVENT);
}

bool wait_in_capture(const std::shared_ptr<Stream>& stream, const Event& event, unsigned flags) {
  const bool external = flags == CU_EVENT_WAIT_EXTERNAL;
  require(!external || stream->capture, "the external flag belongs in a capture");
  if (!event.capture) {
    if (!stream->capture || external) return false;
    invalidate(*stream->capture, "a capture cannot wait for an event from outside it",
               CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  }
  if (event.capture->origin == nullptr || stream->legacy) require_not_captured(event);
  if (!stream->capture) join(stream, event.capture);
  if (stream->capture != event.capture) {
    invalidate(*stream->capture, "two captures cannot merge", CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  return true;
}

}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return enter(__func__, Needs::kInit, [&] { std::swap(*mode, this_thread().mode); });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return enter(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    if (capture_that_blocks(*stream) != nullptr) answer(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture         ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->valid ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                       : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return enter(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    require(!stream->legacy, "the legacy stream cannot capture",
            CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream->capture, "the stream is capturing", CUDA_ERROR_ILLEGAL_STATE);
    state().captures.push_back(std::make_shared<Capture>(
        Capture{stream.get(), mode, this_thread().serial, ++state().clock}));
    join(stream, state().captures.back());
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return enter(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    const std::shared_ptr<Capture> capture = stream->capture;
    require(capture && capture->origin == stream.get(), "the stream began no capture",
            CUDA_ERROR_ILLEGAL_STATE);
    for (const std::weak_ptr<Stream>& member : capture->streams) {
      if (const std::shared_ptr<Stream> joined = member.lock()) joined->capture = nullptr;
    }
    capture->origin = nullptr;
    std::erase(state().captures, capture);
    *graph = nullptr;
    if (!capture->valid) answer(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    add_graph(graph, std::move(capture->operations));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return enter(__func__, Needs::kContext, [&] { add_graph(executable, find_graph(graph)); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enter(__func__, Needs::kContext, [&] {
    for (const Operation& operation : find_graph(executable)) submit(stream, operation);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, Needs::kContext, [&] { remove_graph(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, Needs::kContext, [&] { remove_graph(executable); });
}
