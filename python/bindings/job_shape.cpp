#include "job_shape.hpp"

#include <algorithm>

#include "holdings/steps.hpp"

namespace snugfit::python {
namespace {

/// The live blocks that are freed before the events end.
struct Passing {
  void apply(const TraceEvent& event) noexcept {
    const std::size_t size = dies[event.block] ? trace.blocks()[event.block].bytes : 0;
    if (event.op == TraceOp::kAlloc) bytes += size;
    if (event.op != TraceOp::kFree) return;
    bytes -= size;
    gone += static_cast<double>(size);
  }

  const Trace& trace;
  const std::vector<bool>& dies;
  std::size_t bytes = 0;
  double gone = 0;
};

/// How often they rise or fall by more than `swing`.
std::size_t count_turns(Passing passing, std::span<const TraceEvent> events, std::size_t swing) {
  std::size_t turns = 0;
  std::size_t extreme = 0;
  for (const TraceEvent& event : events) {
    passing.apply(event);
    const std::size_t now = passing.bytes;
    extreme = turns % 2 == 0 ? std::min(extreme, now) : std::max(extreme, now);
    if (std::max(now, extreme) - std::min(now, extreme) <= swing) continue;
    ++turns;
    extreme = now;
  }
  return turns;
}

/// The most events in a row that leave no more than `allowance` behind.
std::size_t longest_clean_stretch(const Trace& trace, std::span<const TraceEvent> events,
                                  const std::vector<bool>& dies, std::size_t allowance) {
  const auto left_by = [&](const TraceEvent& event) {
    const bool stays = event.op == TraceOp::kAlloc && !dies[event.block];
    return stays ? trace.blocks()[event.block].bytes : 0;
  };
  std::size_t longest = 0;
  std::size_t left = 0;
  for (std::size_t first = 0, last = 0; last < events.size(); ++last) {
    left += left_by(events[last]);
    while (left > allowance) left -= left_by(events[first++]);
    longest = std::max(longest, last + 1 - first);
  }
  return longest;
}

/// Whether the request was made again, and served.
bool shows_a_retry(const Trace& trace, std::size_t failed_event, std::size_t requested_bytes) {
  constexpr std::size_t kSharesOfRounding = 100;
  const TraceEvent& failed = trace.events()[failed_event];
  return std::ranges::any_of(
      trace.events().subspan(failed_event + 1), [&](const TraceEvent& event) {
        if (failed.op == TraceOp::kFailedWake)
          return event.op == TraceOp::kWake &&
                 trace.group(event.block) == trace.group(failed.block);
        const auto [less, more] = std::minmax(trace.blocks()[event.block].bytes, requested_bytes);
        return event.op == TraceOp::kAlloc && more - less <= more / kSharesOfRounding;
      });
}

/// A job that dies frees its blocks, and its handlers may take some small ones. One that goes on
/// takes many that add up to something, or takes and frees a fair share of what it had.
bool shows_more_work(const Trace& trace, std::span<const TraceEvent> later,
                     std::size_t live_bytes) {
  constexpr std::size_t kManyBlocks = 100;
  const std::vector<bool> dies = blocks_freed_in(trace, later);
  std::size_t blocks = 0;
  double taken = 0;
  double passed = 0;
  for (const TraceEvent& event : later) {
    if (event.op != TraceOp::kAlloc) continue;
    const auto bytes = static_cast<double>(trace.blocks()[event.block].bytes);
    ++blocks;
    taken += bytes;
    passed += dies[event.block] ? bytes : 0;
  }
  const auto live = static_cast<double>(live_bytes);
  return (blocks >= kManyBlocks && taken > live / 1000) || passed > live / 10;
}

}  // namespace

std::vector<bool> blocks_freed_in(const Trace& trace, std::span<const TraceEvent> events) {
  std::vector<bool> is_freed(trace.blocks().size());
  for (const TraceEvent& event : events) {
    if (event.op == TraceOp::kFree) is_freed[event.block] = true;
  }
  return is_freed;
}

// In training, much memory comes and goes, and then does so again. In a server it turns over many
// times. The layers of a first forward pass can look like either, but each leaves something behind.
bool shows_a_full_step(const Trace& trace, std::span<const TraceEvent> events) {
  constexpr std::size_t kTurnsOfTwoSteps = 4;
  constexpr double kManyTimes = 5;
  // The first step makes the optimizer's state, so the second is the first at full size.
  const StepEnds ends = marked_steps(trace);
  if (!ends.empty()) return ends.size() > 1 && ends[1] <= events.size();
  const std::vector<bool> dies = blocks_freed_in(trace, events);
  Passing passing{trace, dies};
  std::size_t most = 0;
  for (const TraceEvent& event : events) {
    passing.apply(event);
    most = std::max(most, passing.bytes);
  }
  const bool repeats = count_turns({trace, dies}, events, most / 2) >= kTurnsOfTwoSteps ||
                       passing.gone > kManyTimes * static_cast<double>(most);
  // Blocks from before the recording, and weights, come with no free between them.
  const std::span work(std::ranges::find(events, TraceOp::kFree, &TraceEvent::op), events.end());
  return repeats && longest_clean_stretch(trace, work, dies, most / 100) > work.size() / 3;
}

bool went_on(const Trace& trace, std::size_t failed_event, std::size_t requested_bytes,
             std::size_t live_bytes) {
  return shows_a_retry(trace, failed_event, requested_bytes) ||
         shows_more_work(trace, trace.events().subspan(failed_event + 1), live_bytes);
}

}  // namespace snugfit::python
