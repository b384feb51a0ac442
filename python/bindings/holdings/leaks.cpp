#include "leaks.hpp"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <unordered_map>

#include "../vocabulary.hpp"
#include "stacks.hpp"
#include "trace/block_sizes.hpp"

namespace snugfit::python {
namespace {

constexpr std::size_t kFewestRises = kFewestStepsForLeaks - 1;
// Batches of random lengths seldom set this many records for a block that each step replaces.
constexpr std::size_t kFewestRisesOfOneBlock = 6;
// A cache or a queue grows for about as long as it keeps a block.
constexpr std::size_t kFewestLifetimes = 3;
// A list of losses grows by less, and would take a million steps to a gibibyte.
constexpr double kLeastBytesPerStep = 1024;

/// What was live at the end of this step, and of those that follow until the next level.
struct StepLevel {
  std::size_t step = 0;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
};

struct Origin {
  explicit Origin(std::uint32_t first) : block(first) {}

  std::uint32_t block;  ///< Any of its own.
  std::vector<StepLevel> levels{StepLevel()};
  bool has_one_tag = true;
  std::size_t longest_life = 0;  ///< In steps, of the blocks that were freed.
};

std::unordered_map<std::uint64_t, Origin> follow_origins(const Trace& trace, const StepEnds& ends) {
  std::unordered_map<std::uint64_t, Origin> origins;
  detail::BlockSizes sizes(trace);
  std::vector<std::uint32_t> blocks_before{0};  // By step, and they are numbered in order.
  std::uint32_t blocks = 0;
  for (std::size_t index = 0; index < ends.back(); ++index) {
    if (index == ends[blocks_before.size() - 1]) blocks_before.push_back(blocks);
    const std::size_t step = blocks_before.size() - 1;
    const TraceEvent& event = trace.events()[index];
    blocks = std::max(blocks, event.block + 1);
    const detail::BlockSizes::Change change = sizes.advance(event);
    if (detail::is_failure(event.op) || change.before == change.after.bytes) continue;
    // An optimizer bounds its own state, though some fill it over many steps.
    if (kind_named(trace.kind(event.block)) == Kind::kOptimizer) continue;
    // A tag may change with each step, so it tells blocks apart only where no stack does.
    const std::uint32_t stack = trace.stack(event.block);
    const std::uint64_t tag = trace.blocks()[event.block].tag;
    Origin& origin = origins.try_emplace(stack != 0 ? stack : tag << 32, event.block).first->second;
    origin.has_one_tag &= tag == trace.blocks()[origin.block].tag;
    if (event.op == TraceOp::kFree) {
      const auto life = blocks_before.end() - std::ranges::upper_bound(blocks_before, event.block);
      origin.longest_life = std::max(origin.longest_life, static_cast<std::size_t>(life));
    }
    std::vector<StepLevel>& levels = origin.levels;
    if (const StepLevel last = levels.back(); last.step != step) {
      const bool is_news = levels.size() == 1 || levels[levels.size() - 2].bytes != last.bytes;
      if (is_news) levels.push_back(last);
      levels.back().step = step;
    }
    levels.back().bytes += change.after.bytes - change.before;
    levels.back().blocks += event.op == TraceOp::kAlloc ? 1 : 0;
    levels.back().blocks -= event.op == TraceOp::kFree ? 1 : 0;
  }
  return origins;
}

/// The levels that it never went below again, each from the step at which it last reached them.
std::vector<StepLevel> floors_of(const std::vector<StepLevel>& levels) {
  std::vector<StepLevel> floors;
  for (const StepLevel& level : levels | std::views::reverse) {
    if (floors.empty() || level.bytes < floors.back().bytes) floors.push_back(level);
    floors.back().step = level.step;
  }
  std::ranges::reverse(floors);
  return floors;
}

std::size_t largest_fall(const std::vector<StepLevel>& levels) {
  std::size_t most = 0;
  std::size_t fall = 0;
  for (const StepLevel& level : levels) {
    most = std::max(most, level.bytes);
    fall = std::max(fall, most - level.bytes);
  }
  return fall;
}

/// The first step is warm-up, and the rate is that of the latter half.
std::optional<Leak> growth_of(const Origin& origin, std::size_t steps) {
  const std::vector<StepLevel> floors = floors_of(origin.levels);
  const std::size_t rises = floors.size() - 1;
  const StepLevel& middle = floors[(rises + 1) / 2];
  const StepLevel& last = floors.back();
  if (rises < (last.blocks > middle.blocks ? kFewestRises : kFewestRisesOfOneBlock)) return {};
  const auto span = static_cast<double>(last.step - middle.step);
  const double usual_wait = span / static_cast<double>(rises / 2);
  const bool has_stopped = static_cast<double>(steps - 1 - last.step) >= 2 * usual_wait;
  const std::size_t grown = last.bytes - floors.front().bytes;
  if (has_stopped || grown / 2 <= largest_fall(origin.levels) ||
      last.step + 1 - floors[1].step < kFewestLifetimes * origin.longest_life)
    return {};
  return Leak{"", static_cast<double>(last.bytes - middle.bytes) / span, grown};
}

/// The modules that one line calls are one leak. A tag of the user's own is kept.
std::string name_of(std::string_view tag, std::string_view line) {
  if (line.empty()) return std::string(tag);
  const bool is_own = !tag.empty() && tag.find(SourceLine(line).place) == tag.npos;
  return is_own ? std::string(tag) + " (" + std::string(line) + ")" : std::string(line);
}

}  // namespace

std::vector<Leak> find_leaks(const Trace& trace, const StepEnds& ends) {
  if (ends.size() < kFewestStepsForLeaks) return {};
  const std::vector<std::uint32_t> lines = lines_to_blame(trace);
  std::map<std::string, Leak> by_name;
  for (const auto& [key, origin] : follow_origins(trace, ends)) {
    const std::optional<Leak> growth = growth_of(origin, ends.size());
    if (!growth) continue;
    const std::uint32_t tag = origin.has_one_tag ? trace.blocks()[origin.block].tag : 0;
    Leak& leak =
        by_name[name_of(trace.tag_name(tag), text_of(trace, lines[trace.stack(origin.block)]))];
    leak.bytes_per_step += growth->bytes_per_step;
    leak.bytes += growth->bytes;
  }
  std::vector<Leak> leaks;
  for (const auto& [name, leak] : by_name) {
    if (leak.bytes_per_step >= kLeastBytesPerStep)
      leaks.push_back({name, leak.bytes_per_step, leak.bytes});
  }
  return leaks;
}

}  // namespace snugfit::python
