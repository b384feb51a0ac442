// The speed of a warm allocator with room, on one thread or two.
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "harness/player.hpp"
#include "harness/rounds.hpp"
#include "harness/worker.hpp"

namespace snugfit::bench {
namespace {

/// Long enough that the moments when only one thread runs do not count.
constexpr double kThreadedRoundNanoseconds = 40e6;

void serve_timed_rounds(const Contender& contender, std::size_t operations,
                        const std::function<double()>& timed_round) {
  serve_rounds([&] {
    const std::uint64_t calls_before = contender.driver_use().memory_calls;
    const double nanoseconds = timed_round();
    print_figures({{"ns", nanoseconds / static_cast<double>(operations)},
                   {"driver_calls", contender.driver_use().memory_calls - calls_before}});
  });
}

void time_one_thread(const std::string& mode, Workload workload) {
  const SecondThread idle;
  Player player(std::move(workload));
  const HostMemory before = host_memory();
  const auto contender = make_contender(roomy_setup(mode, player.workload));
  player.play(*contender, player.workload.opening());
  player.play_passes(*contender, std::max(kWarmingPasses, player.passes_for(player.slots.size())));
  const HostMemory after = host_memory();
  print_figures({{"heap_bytes", after.heap_bytes - before.heap_bytes},
                 {"resident_bytes", after.resident_bytes - before.resident_bytes}});

  const std::size_t passes = player.passes_for(kRoundOperations);
  serve_timed_rounds(*contender, passes * player.workload.pass_length(), [&] {
    player.play_passes(*contender, 1);  // The other contenders have just emptied the caches.
    const auto pass = player.workload.next_pass();
    return nanoseconds_of([&] {
      for (std::size_t repeat = 0; repeat < passes; ++repeat) player.play(*contender, pass);
    });
  });
}

void time_trace(const std::string& mode, Arguments arguments) {
  time_one_thread(mode, Workload::from_trace(arguments[0]));
}

void time_churn(const std::string& mode, Arguments arguments) {
  time_one_thread(mode, Workload::churn(parse_count(arguments[0]), parse_count(arguments[1])));
}

void time_two_threads(const std::string& mode, Arguments arguments) {
  const Workload workload = Workload::from_trace(arguments[0]);
  const std::string& how = arguments[1];
  if (how != "alone" && how != "own" && how != "shared" && how != "apart") {
    throw std::invalid_argument("expected alone, own, shared or apart, not " + how);
  }
  if (how == "apart" && contender_is_global()) {
    throw std::invalid_argument("a process can have only one of this allocator");
  }
  const std::size_t threads = how == "alone" ? 1 : 2;
  SecondThread second_thread;
  Player first(workload);
  Player second(workload);
  first.workload.move_to_stream(0);
  second.workload.move_to_stream(how == "own" ? 1 : 0);
  const auto contender = make_contender(roomy_setup(mode, second.workload, threads));
  const auto other = how == "apart" ? make_contender(roomy_setup(mode, workload)) : nullptr;
  Contender& seconds_contender = other ? *other : *contender;
  std::size_t passes = 1;
  const auto round = [&] {
    return second_thread.race(
        [&] { first.play_passes(*contender, passes); },
        [&] { second.play_passes(seconds_contender, passes * (threads - 1)); });
  };
  for (std::size_t pass = 0; pass < kWarmingPasses; ++pass) round();
  while (round() < kThreadedRoundNanoseconds) passes *= 2;
  print_figures({{"threads", threads}});
  serve_timed_rounds(*contender, threads * passes * workload.pass_length(), round);
}

}  // namespace

std::vector<Command> speed_commands() {
  return {{"time", {"TRACE"}, "one timed round for each line of standard input", time_trace},
          {"churn",
           {"BLOCKS", "LARGEST"},
           "the same, replacing random blocks of up to LARGEST bytes",
           time_churn},
          {"threads",
           {"TRACE", "alone|own|shared|apart"},
           "the same on one thread, or on two with own streams, one stream or an allocator each",
           time_two_threads}};
}

}  // namespace snugfit::bench
