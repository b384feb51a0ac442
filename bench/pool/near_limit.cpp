// Shows whether a job that repeats stops making driver calls, and what it pays, as room runs short.
#include <cinttypes>
#include <cstdio>
#include <exception>
#include <vector>

#include "harness/check.hpp"
#include "harness/host.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

namespace snugfit::bench {
namespace {

constexpr std::size_t kPasses = 6;

void print_row(const std::vector<Trace>& traces, std::size_t percent_of_live) {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  std::uint64_t events = 0;
  std::size_t completed = 0;
  std::size_t settled = 0;
  double seconds = 0;
  for (const Trace& trace : traces) {
    const std::size_t limit = trace.peak_live_bytes() * percent_of_live / 100;
    const ReplayResult result = check(simulate(trace, limit, {.replay = {.passes = kPasses}}));
    if (!result.completed) continue;
    ++completed;
    first += result.driver_calls_by_pass.front();
    last += result.driver_calls_by_pass.back();
    settled += result.driver_calls_by_pass.back() == 0 ? 1 : 0;
    events += result.events;
    seconds += result.seconds;
  }
  std::printf("| %.2fx | %zu | %" PRIu64 " | %" PRIu64 " | %zu | %.0f |\n",
              static_cast<double>(percent_of_live) / 100, completed, first, last, settled,
              events == 0 ? 0 : seconds * 1e9 / static_cast<double>(events));
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  using namespace snugfit::bench;
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s TRACE...\n", argv[0]);
    return 2;
  }
  std::vector<snugfit::Trace> traces;
  for (int index = 1; index < argc; ++index)
    traces.push_back(check(snugfit::read_trace(argv[index])));
  std::puts(
      "| Limit over live | Traces completed | Calls, first pass | Calls, sixth pass | Traces with "
      "none | ns an event |\n|---|--:|--:|--:|--:|--:|");
  for (const std::size_t percent : {103, 105, 110, 120, 130, 150}) print_row(traces, percent);
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
