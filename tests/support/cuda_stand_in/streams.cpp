// Streams, events, and the late running of their work.
#include <algorithm>

#include "state.hpp"

namespace cuda_stand_in {
namespace {

// A caller that polls sees progress, but never at its first attempts.
constexpr int kQueriesBeforeWorkRuns = 4;

enum class Effort { kOnlyWaits, kUnlessStalled, kEverything };

Point end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->finished + stream->queue.size()};
}

/// Runs no more than `point` depends on, and tells whether it was reached.
bool advance(const Point& point, Effort effort) {
  if (!point.stream) return true;
  Stream& stream = *point.stream;
  const bool may_work =
      effort == Effort::kEverything || (effort == Effort::kUnlessStalled && !stream.stalled);
  while (stream.finished < point.count) {
    const Operation& next = stream.queue.front();
    if (next.work ? !may_work : !advance(next.awaited, effort)) return false;
    if (next.work) next.work();
    stream.queue.pop_front();
    ++stream.finished;
  }
  if (stream.queue.empty()) state().busy_streams.erase(point.stream);
  return true;
}

void push(const std::shared_ptr<Stream>& stream, Operation operation) {
  if (!operation.work && advance(operation.awaited, Effort::kOnlyWaits)) return;
  stream->queue.push_back(std::move(operation));
  state().busy_streams.insert(stream);
}

std::vector<std::shared_ptr<Stream>> busy_streams_of(Id context) {
  std::vector<std::shared_ptr<Stream>> streams;
  for (const auto& stream : state().busy_streams) {
    if (stream->context == context) streams.push_back(stream);
  }
  std::sort(streams.begin(), streams.end(), [](auto& a, auto& b) { return a->serial > b->serial; });
  return streams;
}

/// The legacy stream and the blocking streams of a context wait for each other.
Point join_implicitly(const std::shared_ptr<Stream>& stream) {
  if (!stream->blocking) return end_of(stream);
  for (const auto& other : busy_streams_of(stream->context)) {
    if (other->blocking && other->legacy != stream->legacy) {
      push(stream, {.awaited = end_of(other)});
    }
  }
  return end_of(stream);
}

void query(const Point& point) {
  if (advance(point, Effort::kOnlyWaits)) return;
  const bool due = ++point.stream->queries % kQueriesBeforeWorkRuns == 0;
  if (!due || !advance(point, Effort::kUnlessStalled)) answer(CUDA_ERROR_NOT_READY);
}

void synchronize(const Point& point) {
  advance(point, Effort::kEverything);
  if (current_context().faulted) answer(CUDA_ERROR_ILLEGAL_ADDRESS);
}

std::shared_ptr<Stream> new_stream() {
  auto stream = std::make_shared<Stream>();
  stream->context = current_context_id();
  stream->serial = ++state().clock;
  return stream;
}

void require_no_capture_in(Id context) {
  for (const auto& capture : state().captures) {
    if (capture->origin->context == context) require_not_capturing(*capture->origin);
  }
}

/// What a query or a wait on the host is about.
Point observed(CUstream handle) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  require_not_capturing(*stream);
  require_relaxed_mode();
  if (!stream->legacy) return join_implicitly(stream);
  // Asking queues nothing, so the blocking streams do not come to wait for each other.
  const std::shared_ptr<Stream> all = new_stream();
  all->blocking = false;
  for (const auto& busy : busy_streams_of(stream->context)) {
    if (busy->blocking) push(all, {.awaited = end_of(busy)});
  }
  all->queries = stream->queries++;
  return end_of(all);
}

Point observed(CUevent handle) {
  const Event& event = find_event(handle);
  require_not_captured(event);
  require_relaxed_mode();
  return event.point;
}

template <typename IsGoing>
void report_if_work_uses(IsGoing is_going) {
  for (const auto& stream : state().busy_streams) {
    for (const Operation& operation : stream->queue) {
      for (const Span& used : operation.touches) {
        if (is_going(used)) return report("queued work still uses the memory");
      }
    }
  }
}

}  // namespace

Event& find_event(CUevent event) { return living(state().events, id_of(event), "no such event"); }

void finish_if_shared(const Event& event) {
  if (event.is_shared) advance(event.point, Effort::kEverything);
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  const bool legacy = handle == nullptr || handle == CU_STREAM_LEGACY;
  if (!legacy && handle != CU_STREAM_PER_THREAD) {
    return living(state().streams, id_of(handle), "the stream was destroyed, or never made");
  }
  auto& stream = current_context().default_streams[legacy ? 0 : this_thread().serial];
  if (!stream) stream = new_stream();
  stream->legacy = legacy;
  return stream;
}

void submit(CUstream handle, Operation operation) {
  const std::shared_ptr<Stream> stream = find_stream(handle);
  require_legacy_stream_usable(*stream);
  if (stream->capture) {
    if (!stream->capture->valid) answer(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    stream->capture->graph.operations.push_back(std::move(operation));
    return;
  }
  join_implicitly(stream);
  push(stream, std::move(operation));
}

void finish(const std::shared_ptr<Stream>& stream) { advance(end_of(stream), Effort::kEverything); }

// Youngest stream first, the order most likely to expose a missing wait.
void finish_context(Id context) {
  for (const auto& stream : busy_streams_of(context)) finish(stream);
}

void report_if_in_use(Span span) {
  report_if_work_uses([&](Span used) {
    return used.begin < span.begin + span.bytes && span.begin < used.begin + used.bytes;
  });
}

void report_if_mappings_in_use(const Physical& physical) {
  report_if_work_uses([&](Span used) {
    const CUdeviceptr end = used.begin + used.bytes;
    for (auto at = range_at(used.begin); at != state().ranges.end() && at->first < end; ++at) {
      if (at->second.physical.get() == &physical) return true;
    }
    return false;
  });
}

}  // namespace cuda_stand_in

using namespace cuda_stand_in;

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return enter(__func__, Needs::kContext, [&] {
    const std::shared_ptr<Stream> stream = new_stream();
    stream->blocking = (flags & CU_STREAM_NON_BLOCKING) == 0;
    Id id = stream->serial * 16;  // Aligned like a pointer, which PyTorch counts on.
    if (std::vector<Id>& dead = state().dead_stream_handles; !dead.empty()) {
      id = dead.back();
      dead.pop_back();
    }
    state().streams[id] = stream;
    *handle = reinterpret_cast<CUstream>(id);
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return enter(__func__, Needs::kContext, [&] {
    require_not_capturing(*find_stream(handle));
    require(state().streams.erase(id_of(handle)) == 1, "a default stream cannot be destroyed",
            CUDA_ERROR_INVALID_HANDLE);
    state().dead_stream_handles.push_back(id_of(handle));
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return enter(__func__, Needs::kContext, [&] {
    require_not_capturing(*find_stream(handle));
    *id = find_stream(handle)->serial;
  });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return enter(__func__, Needs::kContext, [&] {
    require_not_capturing(*find_stream(handle));
    *flags = find_stream(handle)->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  return enter(__func__, Needs::kContext, [&] {
    require_not_capturing(*find_stream(handle));
    *context = reinterpret_cast<CUcontext>(find_stream(handle)->context);
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return enter(__func__, Needs::kContext, [&] { query(observed(handle)); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return enter(__func__, Needs::kContext, [&] { synchronize(observed(handle)); });
}

CUresult cuCtxSynchronize() {
  return enter(__func__, Needs::kContext, [&] {
    require_no_capture_in(current_context_id());
    finish_context(current_context_id());
    synchronize({});
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* argument) {
  return enter(__func__, Needs::kContext, [&] {
    submit(handle, {[=] {
             this_thread().in_host_function = true;
             function(argument);
             this_thread().in_host_function = false;
           }});
  });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent awaited, unsigned flags) {
  return enter(__func__, Needs::kContext, [&] {
    const Event& event = find_event(awaited);
    if (!wait_in_capture(find_stream(handle), event, flags)) {
      submit(handle, {.awaited = event.point});
    }
  });
}

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return enter(__func__, Needs::kContext, [&] {
    const bool interprocess = (flags & CU_EVENT_INTERPROCESS) != 0;
    require(!interprocess || (flags & CU_EVENT_DISABLE_TIMING) != 0,
            "an event for other processes must have timing disabled");
    state().events[++state().clock] = {.context = current_context_id(),
                                       .may_be_exported = interprocess};
    *handle = reinterpret_cast<CUevent>(state().clock);
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return enter(__func__, Needs::kContext, [&] {
    find_event(handle);
    state().events.erase(id_of(handle));
  });
}

CUresult cuEventRecord(CUevent recorded, CUstream handle) {
  return enter(__func__, Needs::kContext, [&] {
    Event& event = find_event(recorded);
    const std::shared_ptr<Stream> stream = find_stream(handle);
    require(event.context == stream->context, "the event and the stream differ in context",
            CUDA_ERROR_INVALID_HANDLE);
    require_legacy_stream_usable(*stream);
    event.capture = stream->capture;
    event.point = stream->capture ? Point{} : join_implicitly(stream);
    finish_if_shared(event);
  });
}

#if CUDA_VERSION >= 12050
CUresult cuCtxRecordEvent(CUcontext context, CUevent recorded) {
  return enter(__func__, Needs::kContext, [&] {
    Event& event = find_event(recorded);
    require(event.context == id_of(context), "the event belongs to another context",
            CUDA_ERROR_INVALID_HANDLE);
    require_no_capture_in(event.context);
    const std::shared_ptr<Stream> join = new_stream();
    join->blocking = false;
    for (const auto& busy : busy_streams_of(event.context)) push(join, {.awaited = end_of(busy)});
    event.capture = nullptr;
    event.point = end_of(join);
    finish_if_shared(event);
  });
}
#endif

CUresult cuEventQuery(CUevent handle) {
  return enter(__func__, Needs::kContext, [&] { query(observed(handle)); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return enter(__func__, Needs::kContext, [&] { synchronize(observed(handle)); });
}
