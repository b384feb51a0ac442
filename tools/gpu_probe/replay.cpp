// A trace in little memory, so that blocks soon reuse each other's bytes, which are all read back.
#include "snugfit/replay.hpp"

#include "driver.hpp"
#include "figures.hpp"
#include "parts.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/trace_file.hpp"

namespace gpu_probe {

bool check_replay(const Input& input) {
  using namespace snugfit;
  constexpr std::size_t kPeak = 64 * kMiB;
  const Trace trace = must(read_trace(input.trace));
  const auto pool = must(BfcAllocator::create(input.device, {.limit = {kPeak + kPeak / 2}}));
  const ReplayResult result = must(
      replay(trace, *pool,
             {.verify = true,
              .verify_contents = true,
              .scale = static_cast<double>(kPeak) / static_cast<double>(trace.peak_live_bytes()),
              .max_events = 20'000}));
  if (result.error) throw std::runtime_error(result.error->message());
  Row("A replay with its contents verified")
      .add("events", result.events)
      .add("peak live bytes", result.peak_live_bytes)
      .add("peak held bytes", result.peak_held_bytes)
      .add("driver calls", result.driver_calls)
      .print();
  return result.completed;
}

}  // namespace gpu_probe
