// Times the pool beside clSVMAlloc on one trace: snugfit_bench_opencl [TRACE [PEAK]].
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <exception>
#include <vector>

#include "harness/allocator_adapter.hpp"
#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "harness/player.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/opencl_device.hpp"

namespace snugfit::bench {
namespace {

constexpr int kWarmPasses = 7;

/// No kernel runs, which spares the driver the wait that a real clSVMFree needs first.
class SvmAdapter {
 public:
  explicit SvmAdapter(cl_context context) : context_(context) {}

  void* allocate(std::size_t bytes, std::uint32_t /*stream*/) {
    ++use_.memory_calls;
    return clSVMAlloc(context_, CL_MEM_READ_WRITE, bytes, 0);
  }
  void deallocate(void* block, std::uint32_t /*stream*/) {
    ++use_.memory_calls;
    clSVMFree(context_, block);
  }
  DriverUse driver_use() const { return use_; }

 private:
  cl_context context_;
  DriverUse use_;
};

/// Nanoseconds an operation.
double time_pass(Player& player, Contender& contender) {
  return wall_nanoseconds_of([&] { player.play_passes(contender, 1); }) /
         static_cast<double>(player.workload.pass_length());
}

double median_of_warm(std::vector<double> passes) {
  std::sort(passes.begin() + 1, passes.end());
  return passes[1 + (passes.size() - 1) / 2];
}

void print_row(const char* name, const Contender& contender, const std::vector<double>& passes) {
  std::printf("%-12s %16.0f %16.0f %14" PRIu64 "\n", name, passes[0], median_of_warm(passes),
              contender.driver_use().memory_calls);
}

void compare(const std::string& path, std::size_t peak_bytes) {
  Player player(Workload::from_trace(path));
  player.workload.scale_to_peak(peak_bytes);
  player.workload.move_to_stream(0);

  const auto device = check(OpenClDevice::open());
  const auto allocator = check(BfcAllocator::create(device));
  const Stream stream = check(Stream::create(device));
  Replayed<SvmAdapter> driver(static_cast<cl_context>(device->context()));
  Replayed<AllocatorAdapter> pool(allocator, std::vector<StreamRef>{stream});

  // The two take turns, so that both meet the same noise.
  std::vector<double> driver_times;
  std::vector<double> pool_times;
  for (int pass = 0; pass <= kWarmPasses; ++pass) {
    driver_times.push_back(time_pass(player, driver));
    pool_times.push_back(time_pass(player, pool));
  }

  const Stats stats = allocator->stats();
  std::printf("%s\n%s: %zu operations a pass, scaled to a peak of %s\n\n",
              device->info().description.c_str(), path.c_str(), player.workload.pass_length(),
              format_bytes(stats.peak_live_bytes).c_str());
  std::printf("%-12s %16s %16s %14s\n", "", "first pass ns/op", "warm ns/op", "driver calls");
  print_row("clSVMAlloc", driver, driver_times);
  print_row("pool", pool, pool_times);
  std::printf("\nWarm (median of %d passes), the pool is %.1fx as fast. It held at most %s.\n",
              kWarmPasses, median_of_warm(driver_times) / median_of_warm(pool_times),
              format_bytes(stats.peak_held_bytes).c_str());
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  using namespace snugfit::bench;
  compare(argc > 1 ? argv[1] : TRACES "gpt2-train.csv",
          check(snugfit::parse_bytes(argc > 2 ? argv[2] : "2GiB")));
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
