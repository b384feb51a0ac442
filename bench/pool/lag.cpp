// Counts what the pool asks of the driver when the device runs behind the host.
#include <cstdio>
#include <exception>

#include "harness/host.hpp"
#include "pool/simulated_pool.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

int main(int argc, char** argv) try {
  using namespace snugfit;
  using namespace snugfit::bench;
  if (argc != 5) {
    std::fprintf(stderr, "usage: %s stream|bare TRACE PERCENT_OF_LIVE LAG\n", argv[0]);
    return 2;
  }
  const Setup setup{.mode = argv[1]};
  require_mode(setup, {"stream", "bare"});
  const Trace trace = check(read_trace(argv[2]));
  const SimulatedPool pool(trace.peak_live_bytes() * parse_count(argv[3]) / 100);
  const auto streams = setup.mode == "bare" ? ReplayStreams::kBareHandles : ReplayStreams::kObjects;
  const ReplayResult result =
      check(replay(trace, *pool.allocator, {.streams = streams, .lag = parse_count(argv[4])}));
  print_figures({{"completed", result.completed},
                 {"operations", result.events},
                 {"driver_calls", result.driver_calls},
                 {"event_calls", pool.driver_use().event_calls},
                 {"host_waits", result.host_waits}});
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
