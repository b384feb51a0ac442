// What an allocation and its free cost through an adapter or scratch, as a multiple of the pool's.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <string>
#include <vector>

#include "harness/check.hpp"
#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "snugfit/snugfit.hpp"

namespace snugfit::bench {
namespace {

constexpr std::size_t kBytes = 4 * kKiB;
constexpr int kPairsInAPass = 4000;

struct Routes {
  explicit Routes(bool has_stream) : stream(has_stream ? StreamRef(owner) : StreamRef()) {}

  const std::shared_ptr<Allocator> pool =
      check(make_allocator(check(parse_config("device=simulated")))).top;
  const Stream owner = check(Stream::create(pool->device()));
  const StreamRef stream;
  const Tag tag{"activations"};
  AllocatorAdapter adapter{pool, stream};
  AllocatorAdapter unbound{pool};
  MultiDeviceAdapter multi = check(MultiDeviceAdapter::create({adapter}));
  OwningScratchAllocator scratch{adapter, 0};
};

template <typename Pair>
double pair_nanoseconds(Routes& routes, Pair pair) {
  const auto pass = [&] {
    for (int count = 0; count < kPairsInAPass; ++count) pair(routes);
  };
  return nanoseconds_of(pass) / kPairsInAPass;
}

double median(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

/// The pool and the route are timed in turn. A busy neighbour on the core slows both for long
/// spells, so the ratio is the median of those of adjacent passes.
template <typename Pair>
void compare(benchmark::State& state, bool has_stream, Pair pair) {
  const auto pools_own = [](Routes& on) {
    check(on.pool->deallocate(check(on.pool->allocate(kBytes, {.stream = on.stream})), on.stream));
  };
  Routes routes(has_stream);
  std::vector<double> pool_ns;
  std::vector<double> ratios;
  for ([[maybe_unused]] const auto iteration : state) {
    pool_ns.push_back(pair_nanoseconds(routes, pools_own));
    ratios.push_back(pair_nanoseconds(routes, pair) / pool_ns.back());
  }
  state.counters["pool_ns"] = median(pool_ns);
  state.counters["ratio"] = median(ratios);
}

template <typename Pair>
void add(const std::string& route, Pair pair) {
  for (const bool has_stream : {false, true}) {
    const std::string name = route + (has_stream ? "/stream" : "/no_stream");
    benchmark::RegisterBenchmark(name.c_str(), compare<Pair>, has_stream, pair)
        ->Unit(benchmark::kMicrosecond);
  }
}

void add_routes() {
  add("adapter", [](Routes& on) { check(on.adapter.allocate(0, kBytes)); });
  add("adapter_with_a_tag",
      [](Routes& on) { check(on.adapter.allocate(0, kBytes, {.tag = on.tag})); });
  add("adapter_not_bound_to_the_stream",
      [](Routes& on) { check(on.unbound.allocate(0, kBytes, {.stream = on.stream})); });
  add("multi_device_adapter", [](Routes& on) { check(on.multi.allocate(0, kBytes)); });
  add("scratch_reset", [](Routes& on) {
    check(on.scratch.allocate(kBytes));
    check(on.scratch.reset());
  });
  add("scratch_reset_with_a_tag", [](Routes& on) {
    check(on.scratch.allocate(kBytes, {.tag = on.tag}));
    check(on.scratch.reset());
  });
  add("scratch_per_launch", [](Routes& on) {
    OwningScratchAllocator scratch(on.adapter, 0);
    check(scratch.allocate(kBytes));
  });
  add("scratch_per_launch_from_the_pool", [](Routes& on) {
    OwningScratchAllocator scratch(on.pool, on.stream);
    check(scratch.allocate(kBytes));
  });
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const snugfit::bench::SecondThread idle;
  snugfit::bench::add_routes();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
