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
Graph& find_graph(Handle graph) {
  return living(state().graphs, id_of(graph), "no such graph", CUDA_ERROR_INVALID_VALUE);
}

template <typename Handle>
void add_graph(Handle* handle, Id id, Graph graph) {
  state().graphs[id] = std::move(graph);
  *handle = reinterpret_cast<Handle>(id);
}

CUstreamCaptureStatus capture_status(const Stream& stream) {
  if (capture_that_blocks(stream) != nullptr) answer(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  return !stream.capture         ? CU_STREAM_CAPTURE_STATUS_NONE
         : stream.capture->valid ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                 : CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

UserObject take_user_object(CUuserObject handle, unsigned count) {
  require(count == 1, "the stand-in counts one reference to a user object");
  UserObject object = living(state().user_objects, id_of(handle), "no such user object");
  state().user_objects.erase(id_of(handle));
  return object;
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
  return enter(__func__, Needs::kContext, [&] { *status = capture_status(*find_stream(handle)); });
}

extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status,
                                              cuuint64_t* id, CUgraph* graph, const CUgraphNode**,
                                              std::size_t*) {
  return enter(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    *status = capture_status(*stream);
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    *id = stream->capture->born;
    *graph = reinterpret_cast<CUgraph>(stream->capture->born);
  });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* pointer, CUhostFn destroy, unsigned count,
                            unsigned flags) {
  return enter(__func__, Needs::kInit, [&] {
    require(count == 1 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "bad count or flags");
    state().user_objects[++state().clock] = UserObject(pointer, [destroy](void* argument) {
      const bool outer = std::exchange(this_thread().in_host_function, true);
      destroy(argument);
      this_thread().in_host_function = outer;
    });
    *handle = reinterpret_cast<CUuserObject>(state().clock);
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return enter(__func__, Needs::kInit, [&] { take_user_object(handle, count); });
}

CUresult cuGraphRetainUserObject(CUgraph handle, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return enter(__func__, Needs::kInit, [&] {
    require(flags == CU_GRAPH_USER_OBJECT_MOVE, "the stand-in only moves references");
    Graph* graph = nullptr;
    for (const auto& capture : state().captures) {
      if (capture->born == id_of(handle)) graph = &capture->graph;
    }
    if (graph == nullptr) graph = &find_graph(handle);
    graph->objects.push_back(take_user_object(object, count));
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
    Graph captured = std::exchange(capture->graph, {});
    if (!capture->valid) answer(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    add_graph(graph, capture->born, std::move(captured));
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return enter(__func__, Needs::kContext,
               [&] { add_graph(executable, ++state().clock, find_graph(graph)); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return enter(__func__, Needs::kContext, [&] {
    const Graph& graph = find_graph(executable);
    for (const Operation& operation : graph.operations) submit(stream, operation);
    // A launch holds the user objects until it has finished.
    if (!graph.objects.empty()) submit(stream, {[objects = graph.objects] {}});
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, Needs::kContext, [&] { remove_graph(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, Needs::kContext, [&] { remove_graph(executable); });
}

// What cuda.h calls in a program that is compiled for per-thread default streams.
extern "C" CUresult cuStreamBeginCapture_v2_ptsz(CUstream handle, CUstreamCaptureMode mode) {
  return cuStreamBeginCapture(handle != nullptr ? handle : CU_STREAM_PER_THREAD, mode);
}

extern "C" CUresult cuStreamEndCapture_ptsz(CUstream handle, CUgraph* graph) {
  return cuStreamEndCapture(handle != nullptr ? handle : CU_STREAM_PER_THREAD, graph);
}
