// The simulated device's share of a warm pool's time: its calls again, with no allocator.
#include <algorithm>
#include <stdexcept>

#include "harness/allocator_adapter.hpp"
#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "harness/player.hpp"
#include "harness/rounds.hpp"
#include "pool/call_tape.hpp"
#include "pool/commands.hpp"
#include "pool/simulated_pool.hpp"

namespace snugfit::bench {
namespace {

constexpr int kLoopAttempts = 3;

std::shared_ptr<SimulatedDevice> make_device(const Setup& setup) {
  return check(SimulatedDevice::create({.capacity_bytes = setup.limit_bytes}));
}

std::uint64_t stream_and_event_calls(const SimulatedDevice& device) {
  return device.calls() - device.calls(Calls::kMemory | Calls::kQueryFreeBytes);
}

/// A pool's whole life, with the passes of the `time` command. `mark` runs before and after those
/// that would be timed.
void run_pool(const std::shared_ptr<Device>& device, const Setup& setup, Player& player,
              const std::function<void()>& mark) {
  std::vector<Stream> streams;
  std::vector<StreamRef> names;
  for (std::uint32_t index = 0; index < setup.streams; ++index) {
    names.push_back(name_in_mode(setup.mode, streams.emplace_back(check(Stream::create(device)))));
  }
  Replayed<AllocatorAdapter> pool(
      check(BfcAllocator::create(device, {.limit = {.bytes = setup.limit_bytes}})), names);
  player.play_passes(pool, kWarmingPasses);
  mark();
  player.play_passes(pool, player.passes_for(kRoundOperations));
  mark();
}

void time_device_calls(const std::string& mode, Arguments arguments) {
  const SecondThread idle;
  Player player(Workload::from_trace(arguments[0]));
  const Setup setup = roomy_setup(mode, player.workload);
  require_mode(setup, {"stream", "bare"});

  CallTape tape;
  std::vector<std::size_t> marks;
  run_pool(make_taping_device(make_device(setup), tape), setup, player,
           [&] { marks.push_back(tape.calls.size()); });
  const std::span<const TapedCall> calls = tape.calls;
  const auto timed_calls = calls.subspan(marks[0], marks[1] - marks[0]);
  std::vector<void*> slots(tape.slots);
  const auto nanoseconds_on = [&](Device& device) {
    play_calls(calls.first(marks[0]), device, slots);
    const double nanoseconds = nanoseconds_of([&] { play_calls(timed_calls, device, slots); });
    play_calls(calls.subspan(marks[1]), device, slots);
    return nanoseconds;
  };

  // A kind of call that the tape does not know would otherwise skew the share unnoticed.
  const auto under_pool = make_device(setup);
  const auto under_tape = make_device(setup);
  run_pool(under_pool, setup, player, [] {});
  nanoseconds_on(*under_tape);
  if (stream_and_event_calls(*under_tape) != stream_and_event_calls(*under_pool)) {
    throw std::runtime_error("the tape's stream and event calls are not those of the pool");
  }

  const auto operations =
      static_cast<double>(player.passes_for(kRoundOperations) * player.workload.pass_length());
  print_figures({{"calls_an_operation", static_cast<double>(timed_calls.size()) / operations}});
  serve_rounds([&] {
    const double with_loop = nanoseconds_on(*make_device(setup));
    // The least of several, since a slow spell here would pass for a fast device.
    double loop = with_loop;
    for (int attempt = 0; attempt < kLoopAttempts; ++attempt) {
      loop = std::min(loop, nanoseconds_on(*make_idle_device()));
    }
    print_figures({{"ns", (with_loop - loop) / operations}});
  });
}

}  // namespace

Command device_time_command() {
  return {"device-time",
          {"TRACE"},
          "the device's share of `time`: the same stream and event calls with no allocator",
          time_device_calls};
}

}  // namespace snugfit::bench
