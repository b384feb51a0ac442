// One handle mapped at two addresses: which ways of using it keep the bytes right?
#include "figures.hpp"
#include "work.hpp"

namespace gpu_probe {
namespace {

constexpr int kTurns = 400;
// It stays in the GPU's caches, where a stale copy would be, and ends off every larger boundary.
constexpr std::size_t kBlockBytes = 256 * snugfit::kKiB + kStripeBytes;

/// Two addresses, and whether what is written through one is read through the other.
struct Route {
  CUdeviceptr first;
  CUdeviceptr second;
  bool reads_across;

  /// Each address writes twice running, so that a reader has seen the bytes that then change.
  CUdeviceptr writer(int turn) const { return turn / 2 % 2 == 0 ? first : second; }
  CUdeviceptr reader(int turn) const { return writer(reads_across ? turn + 2 : turn); }
};

std::uint8_t value_of_turn(int turn) { return 1 + turn % 255; }

void write_and_read(Work& work, const Route& route, int turn, int stream, std::size_t offset = 0) {
  work.fill({route.writer(turn) + offset, kBlockBytes}, value_of_turn(turn), stream);
  work.expect({route.reader(turn) + offset, kBlockBytes}, value_of_turn(turn), stream);
}

void follow(const Work& work, int follower) {
  CUevent event = nullptr;
  MUST(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  MUST(cuEventRecord, event, work.handle(1 - follower));
  MUST(cuStreamWaitEvent, work.handle(follower), event, 0);
  MUST(cuEventDestroy, event);
}

/// Lets the host queue work ahead, so that the device runs it back to back.
void hold_both_streams(Work& work) {
  work.pause(std::chrono::milliseconds(30), 0);
  follow(work, 1);
}

void reuse_on_one_stream(Work& work, const Route& route) {
  for (int turn = 0; turn < kTurns; ++turn) write_and_read(work, route, turn, 0);
}

void reuse_on_another_stream(Work& work, const Route& route) {
  for (int turn = 0; turn < kTurns; ++turn) {
    follow(work, turn % 2);
    write_and_read(work, route, turn, turn % 2);
  }
}

void write_neighbours_at_once(Work& work, const Route& route) {
  for (int turn = 0; turn < kTurns; ++turn) {
    write_and_read(work, route, turn, 0);
    write_and_read(work, route, turn + 2, 1, kBlockBytes);
  }
}

void replay_a_graph(Work& work, const Route& route) {
  constexpr int kCapturedTurns = 8;
  const CUgraphExec graph = capture(work.handle(0), [&] {
    for (int turn = 0; turn < kCapturedTurns; ++turn) write_and_read(work, route, turn, 0);
  });
  for (int turn = 0; turn < kTurns; turn += kCapturedTurns) {
    MUST(cuGraphLaunch, graph, work.handle(0));
  }
  MUST(cuCtxSynchronize);
  MUST(cuGraphExecDestroy, graph);
}

void write_stripes_in_one_kernel(KernelWork& work, const Route& route) {
  for (int turn = 0; turn < kTurns; ++turn) {
    const std::uint8_t value = value_of_turn(turn);
    work.fill_striped({route.writer(turn), kBlockBytes}, route.writer(turn + 2), value, 0);
    work.expect_striped({route.reader(turn), kBlockBytes}, route.reader(turn + 2), value, 0);
  }
}

void overlap_launches(KernelWork& work, const Route& route) {
  work.overlap_launches(true);
  reuse_on_one_stream(work, route);
  work.overlap_launches(false);
}

class AliasBench {
 public:
  AliasBench(const Mapper& mapper, Work& work)
      : work_(work),
        original_(mapper.reserve(3 * mapper.page)),
        alias_(original_ + mapper.page),
        unrelated_(alias_ + mapper.page) {
    if (mapper.page < 2 * kBlockBytes) throw std::runtime_error("the pages are too small");
    const CUmemGenericAllocationHandle handle = mapper.create_page();
    mapper.map_page(original_, handle);
    mapper.map_page(alias_, handle);
    mapper.map_page(unrelated_, mapper.create_page());
  }

  /// Wrong bytes through an alias are a finding. False only if a control shows the probe unsound:
  /// one address must give none, and two handles must give some.
  template <typename Kind>
  bool probe(const char* name, void (*use)(Kind&, const Route&)) {
    const auto run = [&](const Route& route) {
      hold_both_streams(work_);
      use(static_cast<Kind&>(work_), route);
      return work_.take_tally();
    };
    const Tally own = run({original_, alias_, false});
    const Tally across = run({original_, alias_, true});
    const Tally one_address = run({original_, original_, true});
    const Tally two_handles = run({original_, unrelated_, true});
    Row("Wrong words with one handle at two addresses")
        .add("use", name)
        .add("read at the writer's address", own.wrong_words)
        .add("read at the other", across.wrong_words)
        .add("control: one address", one_address.wrong_words)
        .add("control: two handles", two_handles.wrong_words)
        .add("launches that overlapped", own.early_starts + across.early_starts)
        .print();
    const bool sound = one_address.wrong_words == 0 && two_handles.wrong_words != 0;
    if (!sound) std::cerr << name << ": a control failed, so its figures mean nothing\n";
    return sound;
  }

 private:
  Work& work_;
  CUdeviceptr original_;
  CUdeviceptr alias_;
  CUdeviceptr unrelated_;
};

}  // namespace

bool probe_aliases(const Input& input) {
  const std::unique_ptr<Work> work = make_work(input);
  AliasBench bench(Mapper(*input.device), *work);
  bool sound = bench.probe("reuse on one stream", reuse_on_one_stream);
  sound &= bench.probe("reuse on another stream, after an event", reuse_on_another_stream);
  sound &= bench.probe("two live blocks, written by two streams", write_neighbours_at_once);
  sound &= bench.probe("reuse in a graph's replay", replay_a_graph);
  if (dynamic_cast<KernelWork*>(work.get()) == nullptr) return sound;

  sound &= bench.probe("many live blocks, written by one kernel", write_stripes_in_one_kernel);
  if (attribute_of(*input.device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) >= 9) {
    sound &= bench.probe("reuse by programmatic dependent launches", overlap_launches);
  } else {
    std::cerr << "not probed: overlapped launches need compute capability 9.0\n";
  }
  return sound;
}

}  // namespace gpu_probe
