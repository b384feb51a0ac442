#include "steps.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <utility>

#include "../vocabulary.hpp"
#include "stacks.hpp"

namespace snugfit::python {
namespace {

constexpr std::size_t kFewestRounds = 3;
// Fewer can be about regular by chance.
constexpr std::size_t kConvincingRounds = 8;
constexpr std::size_t kMostKeys = 1'000'000;
constexpr std::size_t kMostCandidates = 8;

/// Where each run of like requests starts, counted in requests.
using Visits = std::vector<std::uint32_t>;

/// A tenth of the gaps at either end may be odd, as in warm-up or where the job evaluates.
bool is_regular(const Visits& visits, std::size_t requests) {
  if (visits.size() < kFewestRounds) return false;
  std::vector<std::size_t> gaps;
  for (std::size_t at = 1; at < visits.size(); ++at) gaps.push_back(visits[at] - visits[at - 1]);
  // The first step also makes what the others reuse.
  if (gaps.size() > 2) gaps.erase(gaps.begin());
  std::ranges::sort(gaps);
  const std::size_t odd = gaps.size() / 10;
  const std::size_t median = gaps[gaps.size() / 2];
  const std::size_t allowed = visits.size() < kConvincingRounds ? median / 100 : median / 5;
  return gaps[gaps.size() - 1 - odd] - gaps[odd] <= allowed &&
         median * visits.size() >= requests / 2;
}

std::uint32_t common_stack(const Trace& trace, std::uint32_t one, std::uint32_t other) {
  while (one != other) {
    std::uint32_t& deeper = one > other ? one : other;
    deeper = trace.frames()[deeper - 1].caller;
  }
  return one;
}

/// As layers and generated tokens do, and the weights of a model that is built, loaded or updated.
bool repeats_within_a_step(const Trace& trace, std::uint32_t stack) {
  if (SourceLine(text_of(trace, stack)).package == "torch") return true;
  for (; stack != 0; stack = trace.frames()[stack - 1].caller) {
    const std::string_view text = text_of(trace, stack);
    const SourceLine line(text);
    const bool loads = line.function.starts_with("load") || line.function == "from_pretrained";
    if (text == kBackwardFrame || text == kOptimizerFrame || line.function == "forward" ||
        line.function == "__init__" || line.function == "generate" ||
        (loads && !line.is_the_users())) {
      return true;
    }
  }
  return false;
}

class Search {
 public:
  Search(const Trace& trace, std::size_t first) : trace_(trace), lines_(lines_to_blame(trace)) {
    for (std::size_t event = first; event < trace.events().size(); ++event) {
      if (trace.events()[event].op == TraceOp::kAlloc)
        requests_.push_back(static_cast<std::uint32_t>(event));
    }
  }

  /// Each key that comes round regularly votes for its number of rounds.
  template <typename KeyOf>
  StepEnds by(const KeyOf& key_of, bool joins_runs) const {
    std::unordered_map<std::uint64_t, Visits> by_key;
    std::uint64_t previous = 0;
    for (std::uint32_t request = 0; request < requests_.size(); ++request) {
      const std::uint64_t key = key_of(trace_.events()[requests_[request]].block);
      if (std::exchange(previous, key) == key && joins_runs && request != 0) continue;
      if (by_key.size() < kMostKeys || by_key.contains(key)) by_key[key].push_back(request);
    }
    std::map<std::size_t, Candidate> by_rounds;
    for (const auto& [key, visits] : by_key) {
      if (!is_regular(visits, requests_.size())) continue;
      Candidate& candidate = by_rounds[visits.size()];
      if (candidate.votes == 0 || visits < *candidate.visits) candidate.visits = &visits;
      candidate.votes += std::min(visits.size(), kConvincingRounds);
    }
    std::vector<Candidate> candidates;
    for (const auto& [rounds, candidate] : by_rounds) candidates.push_back(candidate);
    std::ranges::stable_sort(candidates, std::greater(), &Candidate::votes);
    candidates.resize(std::min(candidates.size(), kMostCandidates));
    for (const Candidate& candidate : candidates) {
      StepEnds ends;
      for (const std::uint32_t request : *candidate.visits) ends.push_back(requests_[request]);
      const std::size_t middle = ends.size() / 2;
      if (is_a_step(trace_.events().first(ends[middle + 1]).subspan(ends[middle]))) return ends;
    }
    return {};
  }

 private:
  struct Candidate {
    std::size_t votes = 0;
    const Visits* visits = nullptr;
  };

  bool is_a_step(std::span<const TraceEvent> round) const {
    if (trace_.frames().empty()) return frees_most(round);
    std::optional<std::uint32_t> common;
    for (const TraceEvent& event : round) {
      const std::uint32_t stack = trace_.stack(event.block);
      if (event.op == TraceOp::kAlloc && kind_named(trace_.kind(event.block)) == Kind::kParameters)
        return false;
      if (event.op == TraceOp::kAlloc && lines_[stack] != 0)
        common = common_stack(trace_, common.value_or(stack), stack);
    }
    return common && !repeats_within_a_step(trace_, *common);
  }

  /// Without stacks, that is what tells a step from a layer of a forward pass.
  bool frees_most(std::span<const TraceEvent> round) const {
    double taken = 0;
    double freed = 0;
    for (const TraceEvent& event : round) {
      const auto bytes = static_cast<double>(trace_.blocks()[event.block].bytes);
      taken += event.op == TraceOp::kAlloc ? bytes : 0;
      freed += event.op == TraceOp::kFree ? bytes : 0;
    }
    return freed * 3 >= taken * 2;
  }

  const Trace& trace_;
  std::vector<std::uint32_t> lines_;
  std::vector<std::uint32_t> requests_;  ///< Their events.
};

}  // namespace

StepEnds marked_steps(const Trace& trace) {
  StepEnds ends;
  for (const TraceReading& reading : trace.readings()) {
    if (reading.op == TraceOp::kStep && reading.events_before > (ends.empty() ? 0 : ends.back()))
      ends.push_back(reading.events_before);
  }
  return ends;
}

StepEnds repeated_steps(const Trace& trace, std::size_t first) {
  const Search search(trace, first);
  const OriginKeys origin(trace);
  const auto sized = [&](std::uint32_t block) {
    return mix(origin(block), trace.blocks()[block].bytes);
  };
  StepEnds ends = search.by(origin, true);
  // One line may make all of a step's requests, and they may even be of one size.
  if (ends.empty()) ends = search.by(sized, true);
  return ends.empty() ? search.by(sized, false) : ends;
}

}  // namespace snugfit::python
