// The main program of every contender. Each runs in a process of its own, so that none shares a
// heap or a library with another. Results are JSON objects, one a line.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <utility>
#include <vector>

#include "harness/contender.hpp"
#include "harness/host.hpp"

namespace snugfit::bench {
namespace {

constexpr const char* kUsage =
    "usage: %s MODE COMMAND\n"
    "  capacity TRACE            the smallest limit that completes, over peak live bytes\n"
    "  passes TRACE PERCENT      driver use in two passes, at a limit in percent of peak live\n"
    "  time TRACE                one timed round for each line of standard input\n"
    "  churn BLOCKS LARGEST      the same, replacing random blocks of up to LARGEST bytes\n"
    "  threads TRACE alone|own|shared|apart\n"
    "                            the same on one thread, or on two with own or shared streams,\n"
    "                            or with an allocator each, which shows what the machine allows\n";

constexpr std::size_t kRoundOperations = 100'000;
/// Long enough that the moments when only one thread runs do not count.
constexpr double kThreadedRoundNanoseconds = 40e6;
constexpr int kWarmingPasses = 3;

std::unique_ptr<Contender> make(const std::string& mode, const Workload& workload, double room) {
  const double limit = room * static_cast<double>(workload.peak_live_bytes());
  return make_contender({mode, static_cast<std::size_t>(limit), workload.streams()});
}

bool completes(const std::string& mode, Workload& workload, double room) {
  const auto attempt = [&] {
    std::vector<void*> slots(workload.slots());
    return make(mode, workload, room)->replay(workload.next_pass(), slots);
  };
  if (!contender_is_global()) return attempt();

  constexpr int kRanOut = 3;
  const pid_t child = fork();
  if (child == 0) _exit(attempt() ? 0 : kRanOut);
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || !WIFEXITED(status) ||
      (WEXITSTATUS(status) != 0 && WEXITSTATUS(status) != kRanOut)) {
    throw std::runtime_error("a capacity probe crashed");
  }
  return WEXITSTATUS(status) == 0;
}

/// Doubles the slack until the trace completes, then bisects. A peer can fail at a larger limit
/// than one it passed, so searching from below is the kinder way.
void measure_capacity(const std::string& mode, Workload workload) {
  constexpr double kFirstSlack = 1.0 / 256;
  constexpr double kLastSlack = 1 << 20;
  constexpr double kPrecision = 0.0001;
  constexpr double kPrecisionOfSlack = 0.005;
  // Probes reuse the heap: faulting in BFC's books each time would take most of the run.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  double fails = 0;
  double passes = kFirstSlack;
  while (!completes(mode, workload, 1 + passes)) {
    if (passes >= kLastSlack) throw std::runtime_error("the trace completes at no limit");
    fails = std::exchange(passes, 2 * passes);
  }
  while (passes - fails > std::max(kPrecision, kPrecisionOfSlack * fails)) {
    const double middle = (fails + passes) / 2;
    (completes(mode, workload, 1 + middle) ? passes : fails) = middle;
  }
  print_figures({{"capacity", 1 + passes}});
}

void measure_passes(const std::string& mode, Workload workload, double room) {
  std::vector<void*> slots(workload.slots());
  const auto contender = make(mode, workload, room);
  DriverUse before;
  for (int pass = 0; pass < 2; ++pass) {
    if (!contender->replay(workload.next_pass(), slots)) return print_figures({{"completed", 0}});
    const DriverUse use = contender->driver_use();
    print_figures({{"completed", 1},
                   {"operations", workload.pass_length()},
                   {"live_bytes", workload.peak_live_bytes()},
                   {"held_bytes", use.peak_held_bytes},
                   {"driver_calls", use.memory_calls - before.memory_calls},
                   {"event_calls", use.event_calls - before.event_calls},
                   {"host_waits", use.host_waits - before.host_waits}});
    before = use;
  }
}

/// One thread's progress through a workload.
struct Player {
  explicit Player(Workload given) : workload(std::move(given)), slots(workload.slots()) {}

  void play(Contender& contender, std::span<const Operation> operations) {
    if (!contender.replay(operations, slots)) throw std::runtime_error("out of memory");
  }
  void play_passes(Contender& contender, std::size_t passes) {
    for (std::size_t pass = 0; pass < passes; ++pass) play(contender, workload.next_pass());
  }
  std::size_t passes_for(std::size_t operations) const {
    return (operations + workload.pass_length() - 1) / workload.pass_length();
  }

  Workload workload;
  std::vector<void*> slots;
};

/// Runs a round whenever asked, which lets the caller interleave the contenders' rounds.
void serve_rounds(const Contender& contender, std::size_t operations,
                  const std::function<double()>& timed_round) {
  for (int character = 0; (character = std::getchar()) != EOF;) {
    if (character != '\n') continue;
    const std::uint64_t calls_before = contender.driver_use().memory_calls;
    const double nanoseconds = timed_round();
    print_figures({{"ns", nanoseconds / static_cast<double>(operations)},
                   {"driver_calls", contender.driver_use().memory_calls - calls_before}});
  }
}

void time_one_thread(const std::string& mode, Workload workload) {
  const SecondThread idle;
  Player player(std::move(workload));
  const HostMemory before = host_memory();
  const auto contender = make_contender(roomy_setup(mode, player.workload));
  player.play(*contender, player.workload.opening());
  player.play_passes(*contender,
                     std::max<std::size_t>(kWarmingPasses, player.passes_for(player.slots.size())));
  const HostMemory after = host_memory();
  print_figures({{"heap_bytes", after.heap_bytes - before.heap_bytes},
                 {"resident_bytes", after.resident_bytes - before.resident_bytes}});

  const std::size_t passes = player.passes_for(kRoundOperations);
  serve_rounds(*contender, passes * player.workload.pass_length(), [&] {
    player.play_passes(*contender, 1);  // The other contenders have just emptied the caches.
    const auto pass = player.workload.next_pass();
    return nanoseconds_of([&] {
      for (std::size_t repeat = 0; repeat < passes; ++repeat) player.play(*contender, pass);
    });
  });
}

void time_two_threads(const std::string& mode, const Workload& workload, const std::string& how) {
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
  for (int pass = 0; pass < kWarmingPasses; ++pass) round();
  while (round() < kThreadedRoundNanoseconds) passes *= 2;
  print_figures({{"threads", threads}});
  serve_rounds(*contender, threads * passes * workload.pass_length(), round);
}

bool run(const std::vector<std::string>& words) {
  const auto is = [&](const char* command, std::size_t arguments) {
    return words.size() == 2 + arguments && words[1] == command;
  };
  if (is("capacity", 1)) {
    measure_capacity(words[0], Workload::from_trace(words[2]));
  } else if (is("passes", 2)) {
    const double room = static_cast<double>(parse_count(words[3])) / 100;
    measure_passes(words[0], Workload::from_trace(words[2]), room);
  } else if (is("time", 1)) {
    time_one_thread(words[0], Workload::from_trace(words[2]));
  } else if (is("churn", 2)) {
    time_one_thread(words[0], Workload::churn(parse_count(words[2]), parse_count(words[3])));
  } else if (is("threads", 2)) {
    time_two_threads(words[0], Workload::from_trace(words[2]), words[3]);
  } else {
    return false;
  }
  return true;
}

}  // namespace
}  // namespace snugfit::bench

int main(int argc, char** argv) try {
  if (snugfit::bench::run({argv + 1, argv + argc})) return 0;
  std::fprintf(stderr, snugfit::bench::kUsage, argv[0]);
  return 2;
} catch (const std::exception& error) {
  return snugfit::bench::report_failure(error);
}
