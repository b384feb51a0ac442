// The warm path's cost on each trace, in uncontended std::mutex lock-unlock pairs an operation.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdio>
#include <limits>
#include <string>
#include <vector>

#include "harness/clock.hpp"
#include "harness/contender.hpp"
#include "harness/host.hpp"

namespace snugfit::bench {
namespace {

/// Passes and mutex pairs are timed in turn, so that drift touches both. Interference only adds
/// time, so the ratio is of the fastest of each.
void warm_path(benchmark::State& state, Workload workload) {
  const auto pool = make_contender(roomy_setup("stream", workload));
  const auto pass = workload.next_pass();
  std::vector<void*> slots(workload.slots());
  bool completed = pool->replay(pass, slots);
  double operation_ns = std::numeric_limits<double>::infinity();
  double pair_ns = operation_ns;
  for ([[maybe_unused]] const auto iteration : state) {
    const double pass_ns =
        nanoseconds_of([&] { completed = completed && pool->replay(pass, slots); });
    if (!completed) return state.SkipWithError("out of memory");
    state.SetIterationTime(pass_ns / 1e9);
    operation_ns = std::min(operation_ns, pass_ns / static_cast<double>(pass.size()));
    pair_ns = std::min(pair_ns, mutex_pair_nanoseconds(pass.size()));
  }
  state.counters["operation_ns"] = operation_ns;
  state.counters["mutex_pair_ns"] = pair_ns;
  state.counters["pairs"] = operation_ns / pair_ns;
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  using namespace snugfit::bench;
  benchmark::Initialize(&argc, argv);
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s [--benchmark_FLAG...] TRACE...\n", argv[0]);
    return 2;
  }
  const SecondThread idle;
  for (const std::string& path : std::vector<std::string>(argv + 1, argv + argc)) {
    const std::string name = path.substr(path.rfind('/') + 1);
    benchmark::RegisterBenchmark(name.c_str(), warm_path, Workload::from_trace(path))
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
