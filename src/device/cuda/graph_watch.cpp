#include "device/cuda/graph_watch.hpp"

#include <atomic>

namespace snugfit::detail::cuda {
namespace {

constexpr unsigned kNoDestructorSync = 1;  // CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
constexpr unsigned kMoveReference = 1;     // CU_GRAPH_USER_OBJECT_MOVE

using Alive = std::shared_ptr<std::atomic<bool>>;

/// It runs on a thread of the driver, where it may neither block nor call CUDA.
void CUDA_CB note_death(void* flag) {
  const std::unique_ptr<Alive> alive(static_cast<Alive*>(flag));
  if (*alive) **alive = false;
}

/// If the driver refuses, the graph is taken to live for ever.
void watch_for_death(const Driver& cu, CUgraph graph, const Alive& alive) {
  auto flag = std::make_unique<Alive>(alive);
  void* object = nullptr;
  const Driver::GraphCalls& calls = cu.graph_calls;
  if (calls.create_user_object(&object, flag.get(), note_death, 1, kNoDestructorSync) !=
      CUDA_SUCCESS)
    return;
  Alive* const given = flag.release();
  if (calls.retain_user_object(graph, object, 1, kMoveReference) == CUDA_SUCCESS) return;
  given->reset();
  calls.release_user_object(object, 1);
}

/// Forks the witness from the stream and joins it back.
void bring_into_capture(const Driver& cu, CUstream witness, CUstream stream) {
  CUevent event = nullptr;
  if (cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING) != CUDA_SUCCESS) return;
  const auto order = [&](CUstream first, CUstream second) {
    return cu.cuEventRecord(event, first) == CUDA_SUCCESS &&
           cu.cuStreamWaitEvent(second, event, 0) == CUDA_SUCCESS;
  };
  if (order(stream, witness)) order(witness, stream);
  cu.cuEventDestroy(event);
}

bool is_in_a_capture(const Driver& cu, CUstream witness) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return witness != nullptr && cu.cuStreamIsCapturing(witness, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

class GraphWatch::Graph final : public CapturedGraph {
 public:
  Graph(const Context& context, CUstream witness) : context_(context), witness_(witness) {}

  bool is_alive() const noexcept override { return *alive_; }

  bool is_capturing() noexcept override {
    const Result<bool> capturing = context_.enter(
        [&](const Driver& cu) -> Result<bool> { return is_in_a_capture(cu, witness_); });
    return capturing && *capturing;
  }

  const Alive& alive() const noexcept { return alive_; }
  void give_up_witness() noexcept { witness_ = nullptr; }

 private:
  const Context& context_;
  const Alive alive_ = std::make_shared<std::atomic<bool>>(true);
  std::atomic<CUstream> witness_;
};

GraphWatch::~GraphWatch() {
  if (witnesses_.empty()) return;
  (void)context_.run([&](const Driver& cu) -> Status {
    for (const Witness& witness : witnesses_) {
      if (witness.stream == nullptr || is_in_a_capture(cu, witness.stream)) continue;
      cu.cuStreamDestroy(witness.stream);
    }
    return {};
  });
}

GraphWatch::Witness& GraphWatch::idle_witness(const Driver& cu) {
  for (Witness& witness : witnesses_) {
    if (is_in_a_capture(cu, witness.stream)) continue;
    if (witness.graph) std::exchange(witness.graph, nullptr)->give_up_witness();
    return witness;
  }
  return witnesses_.emplace_back();
}

Result<std::shared_ptr<CapturedGraph>> GraphWatch::graph_on(CUstream stream) {
  return context_.run([&](const Driver& cu) -> Result<std::shared_ptr<CapturedGraph>> {
    if (cu.graph_calls.get_capture_info == nullptr) {
      return Error(ErrorCode::kUnsupported,
                   "a driver older than CUDA 11.3 needs each graph capture to be announced");
    }
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUgraph native = nullptr;
    SNUGFIT_TRY(
        cu.check(cu.graph_calls.get_capture_info(stream, &status, &id, &native, nullptr, nullptr),
                 "cuStreamGetCaptureInfo"));
    if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return nullptr;

    const std::lock_guard lock(mutex_);
    for (const Witness& witness : witnesses_) {
      if (witness.graph && witness.capture_id == id) return witness.graph;
    }
    Witness& witness = idle_witness(cu);
    if (witness.stream == nullptr) cu.cuStreamCreate(&witness.stream, CU_STREAM_NON_BLOCKING);
    auto graph = std::make_shared<Graph>(context_, witness.stream);
    watch_for_death(cu, native, graph->alive());
    if (witness.stream != nullptr) bring_into_capture(cu, witness.stream, stream);
    witness.capture_id = id;
    return witness.graph = std::move(graph);
  });
}

}  // namespace snugfit::detail::cuda
