// Times the pool beside clSVMAlloc on one trace: snugfit_bench_opencl [TRACE [PEAK]].
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "snugfit/bfc_allocator.hpp"
#include "snugfit/opencl_device.hpp"
#include "snugfit/trace_file.hpp"

namespace {

using namespace snugfit;

constexpr int kPasses = 7;

[[noreturn]] void die(const char* message) {
  std::fprintf(stderr, "snugfit_bench_opencl: %s\n", message);
  std::exit(1);
}

template <typename T>
T or_die(Result<T> result) {
  if (!result) die(result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

struct Step {
  std::uint32_t block;
  std::size_t bytes;  // 0 for a free.
};

/// The allocations and frees, scaled, and then frees for whatever the trace leaves live.
std::vector<Step> steps_of(const Trace& trace, double scale) {
  std::vector<Step> steps;
  std::vector<bool> live(trace.blocks().size());
  for (const TraceEvent& event : trace.events()) {
    const auto bytes = static_cast<double>(trace.blocks()[event.block].bytes);
    if (bytes == 0 || (event.op != TraceOp::kAlloc && event.op != TraceOp::kFree)) continue;
    live[event.block] = event.op == TraceOp::kAlloc;
    steps.push_back(
        {event.block, live[event.block] ? static_cast<std::size_t>(std::ceil(bytes * scale)) : 0});
  }
  for (std::uint32_t block = 0; block < live.size(); ++block) {
    if (live[block]) steps.push_back({block, 0});
  }
  return steps;
}

/// Nanoseconds a step.
template <typename Allocate, typename Free>
double time_pass(const std::vector<Step>& steps, std::vector<void*>& blocks, Allocate allocate,
                 Free free) {
  const auto start = std::chrono::steady_clock::now();
  for (const Step& step : steps) {
    if (step.bytes != 0) {
      blocks[step.block] = allocate(step.bytes);
    } else {
      free(blocks[step.block]);
    }
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / static_cast<double>(steps.size());
}

double median_of_warm(std::vector<double> passes) {
  std::sort(passes.begin() + 1, passes.end());
  return passes[1 + (passes.size() - 1) / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const std::string path = argc > 1 ? argv[1] : TRACES "gpt2-train.csv";
  const std::size_t peak = or_die(parse_bytes(argc > 2 ? argv[2] : "2GiB"));
  const Trace trace = or_die(read_trace(path));
  if (trace.peak_live_bytes() == 0 || peak == 0) die("there is nothing to allocate");
  const std::vector<Step> steps =
      steps_of(trace, static_cast<double>(peak) / static_cast<double>(trace.peak_live_bytes()));

  const auto device = or_die(OpenClDevice::open());
  const auto context = static_cast<cl_context>(device->context());
  const auto pool = or_die(BfcAllocator::create(device));
  const Stream stream = or_die(Stream::create(device));
  const AllocationOptions on_stream{.stream = stream};

  // The two take turns, so that both meet the same noise. No kernel runs, which spares the driver
  // the wait that a real clSVMFree needs first.
  std::vector<void*> blocks(trace.blocks().size());
  std::vector<double> driver_times;
  std::vector<double> pool_times;
  for (int pass = 0; pass <= kPasses; ++pass) {
    driver_times.push_back(time_pass(
        steps, blocks,
        [&](std::size_t bytes) {
          void* block = clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0);
          if (block == nullptr) die("clSVMAlloc failed; give a smaller peak");
          return block;
        },
        [&](void* block) { clSVMFree(context, block); }));
    pool_times.push_back(time_pass(
        steps, blocks, [&](std::size_t bytes) { return or_die(pool->allocate(bytes, on_stream)); },
        [&](void* block) { or_die(pool->deallocate(block, stream)); }));
  }

  const Stats stats = pool->stats();
  const double driver = median_of_warm(driver_times);
  const double pooled = median_of_warm(pool_times);
  std::printf("%s\n%s: %zu operations a pass, scaled to a peak of %s\n\n",
              device->info().description.c_str(), path.c_str(), steps.size(),
              format_bytes(stats.peak_live_bytes).c_str());
  std::printf("%-12s %16s %16s %14s\n", "", "first pass ns/op", "warm ns/op", "driver calls");
  std::printf("%-12s %16.0f %16.0f %14zu\n", "clSVMAlloc", driver_times[0], driver,
              steps.size() * driver_times.size());
  std::printf("%-12s %16.0f %16.0f %14zu\n", "pool", pool_times[0], pooled,
              static_cast<std::size_t>(stats.driver_calls));
  std::printf("\nWarm (median of %d passes), the pool is %.1fx as fast. It held at most %s.\n",
              kPasses, driver / pooled, format_bytes(stats.peak_held_bytes).c_str());
}
