// Whether any of many threads is kept waiting for the allocator.
#include <algorithm>
#include <chrono>
#include <future>

#include "harness/host.hpp"
#include "harness/player.hpp"
#include "harness/rounds.hpp"
#include "harness/worker.hpp"

namespace snugfit::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kFairnessBlockBytes = 1000;
constexpr std::chrono::seconds kFairnessRound{1};

/// Allocates and frees until `end`, and returns the longest that one such pair took.
Clock::duration longest_pair(Player& player, Contender& contender, Clock::time_point end) {
  Clock::duration longest{};
  for (Clock::time_point before = Clock::now(); before < end;) {
    player.play_passes(contender, 1);
    const Clock::time_point after = Clock::now();
    longest = std::max(longest, after - before);
    before = after;
  }
  return longest;
}

Clock::duration longest_of_all(std::size_t threads, const Workload& workload,
                               Contender& contender) {
  std::vector<std::future<Clock::duration>> waits;
  // Declared last, so that a failure to start a thread releases those that did start.
  std::promise<Clock::time_point> start;
  const std::shared_future<Clock::time_point> end = start.get_future();
  for (std::size_t thread = 0; thread < threads; ++thread) {
    waits.push_back(std::async(std::launch::async, [&workload, &contender, end] {
      Player player(workload);
      return longest_pair(player, contender, end.get());
    }));
  }
  start.set_value(Clock::now() + kFairnessRound);
  Clock::duration longest{};
  for (auto& wait : waits) longest = std::max(longest, wait.get());
  return longest;
}

void time_longest_wait(const std::string& mode, Arguments arguments) {
  const std::size_t threads = parse_count(arguments[0]);
  const Workload workload = Workload::batch(1, kFairnessBlockBytes);
  const auto contender = make_contender(roomy_setup(mode, workload));
  Player(workload).play_passes(*contender, kWarmingPasses);
  print_figures({{"threads", threads}});
  serve_rounds([&] {
    const std::chrono::nanoseconds longest = longest_of_all(threads, workload, *contender);
    print_figures({{"ns", longest.count()}});
  });
}

}  // namespace

std::vector<Command> fairness_commands() {
  return {{"fairness",
           {"THREADS"},
           "the longest allocation and free among threads on one stream; a round for each line",
           time_longest_wait}};
}

}  // namespace snugfit::bench
