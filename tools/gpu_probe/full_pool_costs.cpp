// A trace under a limit near its live bytes, on a pool that makes views and on one that moves
// pages.
#include "figures.hpp"
#include "harness/allocator_adapter.hpp"
#include "harness/player.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "work.hpp"

namespace gpu_probe {
namespace {

using namespace snugfit;
using namespace std::chrono_literals;

constexpr double kLimitOverLive = 1.03;
constexpr std::size_t kMostLiveBytes = 8 * kGiB;
constexpr std::size_t kMostEvents = 30'000;
constexpr int kPasses = 3;
// Longer than a launch takes, so that the host runs ahead of the GPU as it does in training.
constexpr std::chrono::microseconds kKernelTime = 20us;

/// Follows each allocation with a short kernel, if it is given work to do.
class WorkingAdapter : public bench::AllocatorAdapter {
 public:
  WorkingAdapter(std::shared_ptr<Allocator> pool, Work& work, bool busy)
      : AllocatorAdapter(std::move(pool), {work.streams[0]}), work_(work), busy_(busy) {}

  void* allocate(std::size_t bytes, std::uint32_t stream) {
    void* const block = AllocatorAdapter::allocate(bytes, stream);
    if (busy_) work_.pause(kKernelTime, 0);
    return block;
  }
  void finish_work() { must(work_.streams[0].synchronize()); }

 private:
  Work& work_;
  bool busy_;
};

/// False if the figures would be credited to the wrong way of working.
bool time_passes(const Input& input, const bench::Workload& trace, Work& work, bool busy,
                 bool views) {
  const auto limit =
      static_cast<std::size_t>(static_cast<double>(trace.peak_live_bytes()) * kLimitOverLive);
  const auto pool = must(BfcAllocator::create(input.device, {.limit = {limit}, .views = views}));
  bench::Replayed<WorkingAdapter> contender(pool, work, busy);
  bench::Player player(trace);
  bool completed = true;
  for (int pass = 1; pass <= kPasses && completed; ++pass) {
    const Stats before = pool->stats();
    const double seconds = seconds_of([&] { completed = player.completes_passes(contender, 1); });
    const Stats after = pool->stats();
    Row("A trace at 1.03x its live bytes")
        .add("pool", views ? "views" : "views=off")
        .add("stream", busy ? "busy" : "idle")
        .add("limit, MiB", limit / kMiB)
        .add("pass", pass)
        .add("outcome", completed ? "runs" : "runs out")
        .add("ms", seconds * 1000)
        .add("driver calls", after.driver_calls - before.driver_calls)
        .add("host waits", after.host_waits - before.host_waits)
        .print();
  }
  MUST(cuCtxSynchronize);  // A pass that ran out has left work behind.
  const bool has_views = !must(pool->snapshot()).aliases.empty();
  if (has_views != views) std::cerr << "the pool has " << (has_views ? "views\n" : "no view\n");
  return has_views == views;
}

}  // namespace

bool time_a_full_pool(const Input& input) {
  const std::unique_ptr<Work> work = make_work(input);
  bench::Workload trace = bench::Workload::from_trace(input.trace, kMostEvents);
  const std::size_t free_bytes = must(input.device->free_bytes());
  trace.scale_to_peak(std::min({trace.peak_live_bytes(), free_bytes / 2, kMostLiveBytes}));
  trace.move_to_stream(0);
  bool sound = true;
  for (const bool busy : {false, true}) {
    for (const bool views : {true, false}) sound &= time_passes(input, trace, *work, busy, views);
  }
  return sound;
}

}  // namespace gpu_probe
