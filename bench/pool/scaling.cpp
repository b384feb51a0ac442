// Runs one scaling case. A process runs only one, so that every size starts from a cold heap.
#include "pool/scaling.hpp"

#include <array>
#include <stdexcept>

#include "harness/clock.hpp"
#include "pool/commands.hpp"

namespace snugfit::bench {
namespace {

constexpr std::size_t kSqueezedBytes = 32 * kMiB;
constexpr std::size_t kSqueezedSmallBytes = 512 * kKiB;
constexpr std::size_t kSpareBytes = kSqueezedBytes * 3 / 2;
constexpr std::size_t kRoomFactor = 4;

ScalingCase find_case(const std::string& name) {
  if (scaling_cases().contains(name)) return scaling_cases().at(name);
  std::string known;
  for (const auto& entry : scaling_cases()) known.append(" ").append(entry.first);
  throw std::invalid_argument("no case " + name + "; the cases are:" + known);
}

void run_case(const std::string& mode, Arguments arguments) {
  require_mode({.mode = mode}, {"stream", "bare"});
  const ScalingCase play = find_case(arguments[0]);
  const std::size_t count = parse_count(arguments[1]);
  const std::string& where = arguments[2];
  if (where != "room" && where != "limit") {
    throw std::invalid_argument("expected room or limit, not " + where);
  }
  const SecondThread idle;
  Trial trial(mode, where == "limit");
  play(trial, count);
  trial.finish();
}

}  // namespace

void Trial::open(std::size_t needed_bytes) {
  pool_.emplace((needed_bytes + kSpareBytes) * (at_limit_ ? 1 : kRoomFactor));
}

void* Trial::allocate(std::size_t bytes, const AllocationOptions& options) {
  const Result<void*> block = pool().allocate(bytes, options);
  if (block) return *block;
  if (block.error().code() != ErrorCode::kOutOfMemory) fail(block.error());
  ++refused_;
  return nullptr;
}

void Trial::phase(const char* name, std::size_t count,
                  const std::function<void(std::size_t)>& step) {
  const double nanoseconds = nanoseconds_of([&] {
    for (std::size_t index = 0; index < count; ++index) step(index);
  });
  phases_.emplace_back(name, nanoseconds / 1e6);
}

void Trial::squeeze(std::size_t turns) {
  phase("squeeze_ms", turns, [&](std::size_t) {
    free(allocate(kSqueezedBytes));
    std::array<void*, kSqueezedBytes / kSqueezedSmallBytes> blocks{};
    for (void*& block : blocks) block = allocate(kSqueezedSmallBytes);
    for (void* block : blocks) free(block);
  });
}

void Trial::finish() {
  const DriverUse use = pool_->driver_use();
  phase("destroy_ms", 1, [&](std::size_t) { pool_->allocator.reset(); });
  double total = 0;
  for (const auto& each : phases_) total += each.second;
  Figures figures = {{"ms", total},
                     {"refused", refused_},
                     {"driver_calls", use.memory_calls},
                     {"event_calls", use.event_calls},
                     {"host_waits", use.host_waits}};
  figures.insert(figures.end(), phases_.begin(), phases_.end());
  print_figures(figures);
}

Command scaling_command() {
  return {"scale",
          {"CASE", "N", "room|limit"},
          "CPU time, in all and by phase, for work in proportion to N among N of something",
          run_case};
}

}  // namespace snugfit::bench
