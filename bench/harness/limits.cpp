// A job that repeats under a limit: whether it completes, and what it pays in calls and in time.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <new>
#include <optional>
#include <stdexcept>
#include <utility>

#include "harness/clock.hpp"
#include "harness/host.hpp"
#include "harness/player.hpp"
#include "harness/rounds.hpp"
#include "harness/worker.hpp"

namespace snugfit::bench {
namespace {

constexpr std::size_t kPasses = 6;
constexpr std::size_t kTimedPasses = kPasses - kWarmingPasses;
constexpr std::size_t kKeptBytes = 512;

double parse_percent(const std::string& text) {
  constexpr double kMostPercent = 1e6;
  double percent = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, percent);
  if (parsed.ec != std::errc{} || parsed.ptr != end || !(percent > 0 && percent <= kMostPercent)) {
    throw std::invalid_argument("not a percentage above 0 and up to a million: " + text);
  }
  return percent / 100;
}

Setup setup_with_room(const std::string& mode, const Workload& workload, double room) {
  const double limit = room * static_cast<double>(workload.peak_live_bytes());
  return {mode, static_cast<std::size_t>(limit), workload.streams()};
}

/// From the arguments TRACE PERCENT, and a lag if there is a third.
Setup counted_setup(const std::string& mode, const Workload& workload, Arguments arguments) {
  Setup setup = setup_with_room(mode, workload, parse_percent(arguments[1]));
  if (arguments.size() > 2 && arguments[2] != "0") setup.lag = parse_count(arguments[2]);
  return setup;
}

/// The CPU nanoseconds of a job's timed passes; none if it ran out of memory.
using JobTime = std::optional<double>;

JobTime in_child_process(const std::function<JobTime()>& job) {
  static void* const shared =
      mmap(nullptr, sizeof(JobTime), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) throw std::bad_alloc();
  JobTime& time = *new (shared) JobTime;
  const pid_t child = fork();
  if (child == 0) {
    time = job();
    _exit(0);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error("a job's process failed");
  }
  return time;
}

/// All the passes, on a fresh allocator.
JobTime run_job(const Setup& setup, Player& player, std::size_t passes = kPasses) {
  const std::size_t warming = std::min(passes, kWarmingPasses);
  const auto job = [&]() -> JobTime {
    const SecondThread idle;
    const auto contender = make_contender(setup);
    bool completed = player.completes_passes(*contender, warming);
    if (!completed) return std::nullopt;
    const double nanoseconds =
        nanoseconds_of([&] { completed = player.completes_passes(*contender, passes - warming); });
    return completed ? JobTime(nanoseconds) : std::nullopt;
  };
  return contender_is_global() ? in_child_process(job) : job();
}

/// Doubles the slack until the job completes, then bisects. An allocator can fail at a larger limit
/// than one it passed, so searching from below is the kinder way.
template <std::size_t kJobPasses>
void measure_capacity(const std::string& mode, Arguments arguments) {
  constexpr double kFirstSlack = 1.0 / 256;
  constexpr double kLastSlack = 1 << 20;
  constexpr double kPrecision = 0.0001;
  constexpr double kPrecisionOfSlack = 0.005;
  Player player(Workload::from_trace(arguments[0]));
  const auto completes = [&](double slack) {
    return run_job(setup_with_room(mode, player.workload, 1 + slack), player, kJobPasses)
        .has_value();
  };
  // Probes reuse the heap: faulting in BFC's books each time would take most of the run.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  double fails = 0;
  double passes = kFirstSlack;
  while (!completes(passes)) {
    if (passes >= kLastSlack) throw std::runtime_error("the trace completes at no limit");
    fails = std::exchange(passes, 2 * passes);
  }
  while (passes - fails > std::max(kPrecision, kPrecisionOfSlack * fails)) {
    const double middle = (fails + passes) / 2;
    (completes(middle) ? passes : fails) = middle;
  }
  print_figures({{"capacity", 1 + passes}});
}

/// Prints a line for each stretch of a job, with what the driver was asked during it.
class Tally {
 public:
  Tally(const Contender& contender, const Workload& workload)
      : contender_(contender), live_bytes_(workload.peak_live_bytes()) {}

  void print_stretch(std::size_t operations) {
    const DriverUse use = contender_.driver_use();
    print_figures({{"completed", 1},
                   {"operations", operations},
                   {"live_bytes", live_bytes_},
                   {"held_bytes", use.peak_held_bytes},
                   {"driver_calls", use.memory_calls - before_.memory_calls},
                   {"event_calls", use.event_calls - before_.event_calls},
                   {"host_waits", use.host_waits - before_.host_waits}});
    before_ = use;
  }

 private:
  const Contender& contender_;
  std::size_t live_bytes_;
  DriverUse before_;
};

void count_passes_of(Workload workload, const std::string& mode, Arguments arguments) {
  Player player(std::move(workload));
  const auto contender = make_contender(counted_setup(mode, player.workload, arguments));
  Tally tally(*contender, player.workload);
  player.play(*contender, player.workload.opening());
  for (std::size_t pass = 0; pass < kPasses; ++pass) {
    if (!player.completes_passes(*contender, 1)) return print_figures({{"completed", 0}});
    tally.print_stretch(player.workload.pass_length());
  }
}

void count_passes(const std::string& mode, Arguments arguments) {
  count_passes_of(Workload::from_trace(arguments[0]), mode, arguments);
}

void count_passes_beside_a_kept_block(const std::string& mode, Arguments arguments) {
  Workload workload = Workload::from_trace(arguments[0]);
  workload.keep_block(kKeptBytes);
  count_passes_of(std::move(workload), mode, arguments);
}

void count_halves(const std::string& mode, Arguments arguments) {
  Player player(Workload::from_trace(arguments[0]));
  const auto contender = make_contender(counted_setup(mode, player.workload, arguments));
  Tally tally(*contender, player.workload);
  const auto job = player.workload.before_closing();
  for (const auto half : {job.first(job.size() / 2), job.subspan(job.size() / 2)}) {
    if (!contender->replay(half, player.slots)) return print_figures({{"completed", 0}});
    tally.print_stretch(half.size());
  }
}

/// Every round starts afresh and so does the same work. If one allocator ran on, the fastest round
/// would be the one with the luckiest layout.
void time_later_passes(const std::string& mode, Arguments arguments) {
  Player player(Workload::from_trace(arguments[0]));
  const Setup setup = setup_with_room(mode, player.workload, parse_percent(arguments[1]));
  const bool completed = run_job(setup, player).has_value();
  print_figures({{"completed", completed}});
  const std::size_t jobs = (player.passes_for(kRoundOperations) + kPasses - 1) / kPasses;
  const std::size_t operations = jobs * kTimedPasses * player.workload.pass_length();
  serve_rounds([&] {
    if (!completed) return print_figures({{"completed", 0}});
    double nanoseconds = 0;
    for (std::size_t job = 0; job < jobs; ++job) {
      const JobTime time = run_job(setup, player);
      if (!time) return print_figures({{"completed", 0}});
      nanoseconds += *time;
    }
    print_figures({{"ns", nanoseconds / static_cast<double>(operations)}});
  });
}

}  // namespace

std::vector<Command> limit_commands() {
  return {{"capacity",
           {"TRACE"},
           "the smallest limit at which six passes complete, over peak live bytes",
           measure_capacity<kPasses>},
          {"capacity-once", {"TRACE"}, "the same for one pass", measure_capacity<1>},
          {"passes",
           {"TRACE", "PERCENT"},
           "driver use in each of six passes, at a limit in percent of peak live bytes",
           count_passes},
          {"lag",
           {"TRACE", "PERCENT", "OPERATIONS"},
           "the same, with queued work completing that many operations late",
           count_passes},
          {"kept",
           {"TRACE", "PERCENT", "OPERATIONS"},
           "the same, while one small block stays live through all the passes",
           count_passes_beside_a_kept_block},
          {"halves",
           {"TRACE", "PERCENT", "OPERATIONS"},
           "driver use in each half of one pass, with work completing that many operations late",
           count_halves},
          {"steady",
           {"TRACE", "PERCENT"},
           "the time of the last three of six passes; one round for each line of standard input",
           time_later_passes}};
}

}  // namespace snugfit::bench
