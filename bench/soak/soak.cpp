// Runs a mixed workload for a long time, and shows whether host memory and time an operation stay
// flat. It fails if the pool does; a figure that is not flat is only reported.
#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <future>
#include <vector>

#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "soak/mixed_load.hpp"

namespace snugfit::bench {
namespace {

constexpr std::uint64_t kDefaultOperations = 1'000'000'000;
constexpr std::uint64_t kIntervals = 20;
/// Tables grow to their high-water mark in steps, so the ends are compared by medians of this many.
constexpr std::size_t kEndIntervals = 5;
constexpr double kFlatMemory = 1.10;
constexpr double kFlatTime = 1.20;

struct Interval {
  double nanoseconds = 0;  ///< For each operation.
  double mutex_pairs = 0;  ///< The same in a unit that drifts with the machine.
  double heap_bytes = 0;
  double resident_bytes = 0;
};

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Each cycle runs on a new thread, so that threads come and go too.
Interval run_interval(MixedLoad& load, std::uint64_t operations) {
  std::vector<double> nanoseconds;
  std::vector<double> pairs;
  while (operations > 0) {
    const std::uint64_t count = std::min(operations, MixedLoad::kCycleOperations);
    std::async(std::launch::async, [&] {
      nanoseconds.push_back(nanoseconds_of([&] { load.run(count); }) / static_cast<double>(count));
      pairs.push_back(nanoseconds.back() / mutex_pair_nanoseconds(count / 10 + 1));
    }).get();
    operations -= count;
  }
  load.audit();
  const HostMemory memory = host_memory();
  return {median(nanoseconds), median(pairs), memory.heap_bytes, memory.resident_bytes};
}

void judge(const char* name, const std::vector<Interval>& intervals, double Interval::*figure,
           double most) {
  std::vector<double> first;
  std::vector<double> last;
  for (std::size_t index = 0; index < kEndIntervals; ++index) {
    first.push_back(intervals[index].*figure);
    last.push_back(intervals[intervals.size() - 1 - index].*figure);
  }
  const double ratio = median(last) / median(first);
  std::printf("%-16s last %zu intervals over the first %zu: %.3fx (at most %.2fx: %s)\n", name,
              kEndIntervals, kEndIntervals, ratio, most, ratio <= most ? "flat" : "NOT FLAT");
}

void soak(std::uint64_t operations) {
  const std::uint64_t interval_operations = (operations - 1) / kIntervals + 1;
  std::printf("Soak on the simulated device. Each x is a ratio to the first interval.\n");
  std::printf("%14s %8s %8s %7s %9s %7s %12s %7s\n", "operations", "ns each", "in locks", "x",
              "heap KiB", "x", "resident KiB", "x");
  MixedLoad load;
  std::vector<Interval> intervals;
  intervals.reserve(kIntervals);
  while (intervals.size() < kIntervals) {
    const Interval& now = intervals.emplace_back(run_interval(load, interval_operations));
    const Interval& first = intervals.front();
    std::printf("%14" PRIu64 " %8.1f %8.2f %7.3f %9.0f %7.3f %12.0f %7.3f\n",
                intervals.size() * interval_operations, now.nanoseconds, now.mutex_pairs,
                now.mutex_pairs / first.mutex_pairs, now.heap_bytes / kKiB,
                now.heap_bytes / first.heap_bytes, now.resident_bytes / kKiB,
                now.resident_bytes / first.resident_bytes);
    std::fflush(stdout);
  }
  const Stats stats = load.stats();
  load.finish();
  std::printf("%" PRIu64 " streams, %" PRIu64 " driver calls, %" PRIu64 " host waits, %" PRIu64
              " requests refused; nothing left held.\n",
              load.streams_made(), stats.driver_calls, stats.host_waits, stats.failure_count);
  if (interval_operations < MixedLoad::kCycleOperations) {
    std::printf("Too short to judge: that takes %" PRIu64 " operations or more.\n",
                kIntervals * MixedLoad::kCycleOperations);
    return;
  }
  judge("Time", intervals, &Interval::mutex_pairs, kFlatTime);
  judge("Heap", intervals, &Interval::heap_bytes, kFlatMemory);
  judge("Resident memory", intervals, &Interval::resident_bytes, kFlatMemory);
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  using namespace snugfit::bench;
  if (argc > 2) {
    std::fprintf(stderr, "usage: %s [OPERATIONS]\n", argv[0]);
    return 2;
  }
  soak(argc == 2 ? parse_count(argv[1]) : kDefaultOperations);
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
