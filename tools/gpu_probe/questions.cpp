// Asks the driver what its documentation leaves open. A probe answers "yes", or says why not.
#include <thread>
#include <vector>

#include "driver.hpp"
#include "figures.hpp"
#include "parts.hpp"

namespace gpu_probe {
namespace {

using Answer = std::string;
const char* const kYes = "yes";

Answer answer_from(CUresult result) {
  return result == CUDA_SUCCESS ? kYes : "no: " + name_of(result);
}

/// What a probe works with. What it leaves behind is a few pages, which go with the context.
class Bench {
 public:
  explicit Bench(snugfit::Device& device) : page(device.info().page_bytes), gpu_(device) {
    MUST(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    MUST(cuMemAlloc, &plain, 2 * page);
    MUST(cuMemAddressReserve, &range, 2 * page, 0, 0, 0);
  }

  CUresult map(std::size_t index, std::size_t handle_pages = 1) {
    const CUdeviceptr address = range + index * page;
    CUresult result = DRIVER(cuMemCreate)(&handle, handle_pages * page, &gpu_.properties, 0);
    if (result == CUDA_SUCCESS) result = DRIVER(cuMemMap)(address, page, 0, handle, 0);
    if (result == CUDA_SUCCESS) result = DRIVER(cuMemSetAccess)(address, page, &gpu_.access, 1);
    return result;
  }

  void map_both() {
    for (const std::size_t index : {0, 1}) must(map(index), "mapping a page");
  }

  CUresult unmap_and_release() const {
    const CUresult result = DRIVER(cuMemUnmap)(range + page, page);
    return result == CUDA_SUCCESS ? DRIVER(cuMemRelease)(handle) : result;
  }

  /// Whether `call` succeeds in that mode during a global capture, and leaves the capture valid.
  template <typename Call>
  Answer in_capture(CUstreamCaptureMode mode, Call call) {
    MUST(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    MUST(cuMemsetD8Async, plain, 0, 1, stream);
    MUST(cuThreadExchangeStreamCaptureMode, &mode);
    const CUresult result = call();
    MUST(cuThreadExchangeStreamCaptureMode, &mode);
    CUgraph graph = nullptr;
    const CUresult ended = DRIVER(cuStreamEndCapture)(stream, &graph);
    if (ended != CUDA_SUCCESS) return "no: the capture ended with " + name_of(ended);
    MUST(cuGraphDestroy, graph);
    return answer_from(result);
  }

  /// Whether `call` waits for unrelated work that is still running.
  template <typename Call>
  Answer blocks(Call call) {
    static constexpr std::chrono::duration<double> kWork{0.3};
    const CUhostFn work = [](void*) { std::this_thread::sleep_for(kWork); };
    MUST(cuLaunchHostFunc, stream, work, nullptr);
    const double seconds = seconds_of([&] { must(call(), "the probed call"); });
    MUST(cuStreamSynchronize, stream);
    return seconds > kWork.count() / 2 ? kYes : "no";
  }

  const std::size_t page;
  CUstream stream = nullptr;
  CUdeviceptr plain = 0;  ///< Two pages.
  CUdeviceptr range = 0;  ///< Two pages, reserved.
  CUmemGenericAllocationHandle handle = 0;

 private:
  Mapper gpu_;
};

constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
constexpr auto kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;

Answer copies_span_mappings(Bench& b) {
  b.map_both();
  std::vector<unsigned char> host(2 * b.page);
  const auto read = reinterpret_cast<CUdeviceptr>(host.data());
  MUST(cuMemsetD8Async, b.range, 7, host.size(), b.stream);
  MUST(cuMemcpyAsync, b.plain, b.range, host.size(), b.stream);
  MUST(cuMemsetD8Async, b.range, 0, host.size(), b.stream);
  MUST(cuMemcpyAsync, b.range, b.plain, host.size(), b.stream);
  MUST(cuMemcpyAsync, read, b.range, host.size(), b.stream);
  MUST(cuStreamSynchronize, b.stream);
  return host == std::vector<unsigned char>(host.size(), 7) ? kYes : "no: wrong bytes";
}

Answer queries_an_earlier_event(Bench& b) {
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  MUST(cuEventRecord, event, b.stream);
  MUST(cuEventSynchronize, event);
  return b.in_capture(kRelaxed, [&] { return DRIVER(cuEventQuery)(event); });
}

Answer waits_for_another_stream(Bench& b) {
  CUstream other = nullptr;
  MUST(cuStreamCreate, &other, CU_STREAM_NON_BLOCKING);
  return b.in_capture(kRelaxed, [&] { return DRIVER(cuStreamSynchronize)(other); });
}

Answer undoes_growth(Bench& b) {
  return b.in_capture(kRelaxed, [&] {
    const CUresult result = b.map(1);
    return result == CUDA_SUCCESS ? b.unmap_and_release() : result;
  });
}

template <CUstreamCaptureMode kMode>
Answer grows(Bench& b) {
  return b.in_capture(kMode, [&] { return b.map(0); });
}

template <CUstreamCaptureMode kMode>
Answer allocates(Bench& b) {
  return b.in_capture(kMode, [&] { return DRIVER(cuMemAlloc)(&b.range, b.page); });
}

template <CUstreamCaptureMode kMode>
Answer frees(Bench& b) {
  CUdeviceptr unused = 0;
  MUST(cuMemAlloc, &unused, b.page);
  return b.in_capture(kMode, [&] { return DRIVER(cuMemFree)(unused); });
}

template <CUstreamCaptureMode kMode>
Answer unmaps(Bench& b) {
  b.map_both();
  return b.in_capture(kMode, [&] { return b.unmap_and_release(); });
}

Answer identifies_a_capturing_stream([[maybe_unused]] Bench& b) {
#if CUDA_VERSION >= 12000
  unsigned long long id = 0;
  return b.in_capture(kRelaxed, [&] { return DRIVER(cuStreamGetId)(b.stream, &id); });
#else
  return "not asked: it needs the headers of CUDA 12";
#endif
}

Answer exports(CUdeviceptr address) {
  CUipcMemHandle exported;
  return answer_from(DRIVER(cuIpcGetMemHandle)(&exported, address));
}

enum Standing { kReliedOn, kOpen, kBreaksRules };

struct Probe {
  const char* question;
  Standing standing;
  Answer (*ask)(Bench&);
};

constexpr Probe kProbes[] = {
    {"Fills and copies span adjacent mappings", kReliedOn, copies_span_mappings},
    {"Legacy IPC exports a plain allocation", kReliedOn, [](Bench& b) { return exports(b.plain); }},
    {"In a capture, relaxed: create, map and grant", kReliedOn, grows<kRelaxed>},
    {"In a capture, relaxed: undo that growth", kReliedOn, undoes_growth},
    {"In a capture, relaxed: cuMemAlloc", kReliedOn, allocates<kRelaxed>},
    {"In a capture, relaxed: query the stream's earlier event", kReliedOn,
     queries_an_earlier_event},
    {"In a capture, relaxed: wait for another stream", kReliedOn, waits_for_another_stream},
    {"In a capture, relaxed: cuMemFree", kBreaksRules, frees<kRelaxed>},
    {"In a capture, relaxed: unmap and release", kBreaksRules, unmaps<kRelaxed>},
    {"In a capture, relaxed: cuStreamGetId", kBreaksRules, identifies_a_capturing_stream},
    {"In a capture, global: create, map and grant", kBreaksRules, grows<kGlobal>},
    {"In a capture, global: cuMemAlloc", kBreaksRules, allocates<kGlobal>},
    {"In a capture, global: cuMemFree", kBreaksRules, frees<kGlobal>},
    {"In a capture, global: unmap and release", kBreaksRules, unmaps<kGlobal>},
    {"cuMemFree waits for running work", kOpen,
     [](Bench& b) { return b.blocks([&] { return DRIVER(cuMemFree)(b.plain); }); }},
    {"Legacy IPC exports a mapping", kBreaksRules,
     [](Bench& b) { return b.map_both(), exports(b.range); }},
    {"A prefix of a handle can be mapped", kBreaksRules,
     [](Bench& b) { return answer_from(b.map(0, 2)); }},
    {"One call unmaps several mappings", kBreaksRules,
     [](Bench& b) { return b.map_both(), answer_from(DRIVER(cuMemUnmap)(b.range, 2 * b.page)); }},
};

bool ask_all(snugfit::Device& device, bool break_rules) {
  bool all_that_matter = true;
  for (const Probe& probe : kProbes) {
    if ((probe.standing == kBreaksRules) != break_rules) continue;
    Answer answer;
    try {
      Bench bench(device);
      answer = probe.ask(bench);
    } catch (const std::exception& error) {
      answer = std::string("unknown: ") + error.what();
    }
    const bool relied_on = probe.standing == kReliedOn;
    Row("What the driver's documentation leaves open")
        .add("question", probe.question)
        .add("answer", answer)
        .add("relied on", relied_on ? "yes" : "no")
        .print();
    all_that_matter &= !relied_on || answer == kYes;
  }
  return all_that_matter;
}

}  // namespace

bool ask_questions(const Input& input) { return ask_all(*input.device, false); }
bool ask_rule_breaking_questions(const Input& input) { return ask_all(*input.device, true); }

}  // namespace gpu_probe
