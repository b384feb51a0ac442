#include "batch_model.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "stacks.hpp"
#include "steps.hpp"
#include "trace/block_sizes.hpp"

namespace snugfit::python {
namespace {

using Events = std::span<const TraceEvent>;
using Blocks = std::vector<std::uint32_t>;
using BlocksByKey = std::unordered_map<std::uint64_t, Blocks>;

double size_of(const Trace& trace, std::uint32_t block) {
  return static_cast<double>(trace.blocks()[block].bytes);
}

/// One pass over the same data takes a smaller batch more steps.
Events steps_in_common(const Trace& trace, const Trace& other) {
  const StepEnds ends = marked_steps(trace);
  const std::size_t others = marked_steps(other).size();
  if (others == ends.size() || others == 0 || ends.empty()) return trace.events();
  return trace.events().first(ends[std::min(others, ends.size()) - 1]);
}

template <typename KeyOf>
BlocksByKey sort_blocks(Events events, const KeyOf& key_of) {
  BlocksByKey sorted;
  for (const TraceEvent& event : events) {
    if (event.op == TraceOp::kAlloc) sorted[key_of(event.block)].push_back(event.block);
  }
  return sorted;
}

std::size_t peak_of(const Trace& trace, Events events) {
  detail::BlockSizes sizes(trace);
  std::size_t live = 0;
  std::size_t peak = 0;
  for (const TraceEvent& event : events) {
    const detail::LiveChange change = sizes.advance(event).live;
    if (!detail::is_failure(event.op)) peak = std::max(peak, live += change.gained - change.lost);
  }
  return peak;
}

/// The first step differs anyway, and the last may have the rest of the data.
bool has_varying_steps(const Trace& trace) {
  const StepEnds ends = marked_steps(trace);
  std::vector<double> asked;
  for (std::size_t step = 1; step < ends.size(); ++step) {
    double& bytes = asked.emplace_back();
    for (const TraceEvent& event : trace.events().first(ends[step]).subspan(ends[step - 1]))
      bytes += event.op == TraceOp::kAlloc ? size_of(trace, event.block) : 0;
  }
  if (asked.size() > 2) asked.pop_back();
  return !asked.empty() && std::ranges::max(asked) > 1.01 * std::ranges::min(asked);
}

struct Pairing {
  std::vector<double> smaller_sizes;
  double unmatched_share = 0;
};

/// Blocks of one key are paired in order. Where their numbers differ, as when a library picks
/// another algorithm, a block is looked for at its own size, and then in proportion to the batch.
Pairing pair_blocks(const Trace& smaller, const BlocksByKey& small_blocks, const Trace& larger,
                    const BlocksByKey& large_blocks, double growth) {
  Pairing pairing{std::vector<double>(larger.blocks().size())};
  double all = 0;
  double unmatched = 0;
  const Blocks none;
  for (const auto& [key, blocks] : large_blocks) {
    const auto found = small_blocks.find(key);
    const Blocks& partners = found != small_blocks.end() ? found->second : none;
    const bool is_in_order = partners.size() == blocks.size();
    std::set<double> sizes;
    if (!is_in_order) {
      for (const std::uint32_t partner : partners) sizes.insert(size_of(smaller, partner));
    }
    for (std::size_t index = 0; index < blocks.size(); ++index) {
      const double size = size_of(larger, blocks[index]);
      double before = sizes.contains(size) ? size : std::round(size / growth);
      if (is_in_order) before = size_of(smaller, partners[index]);
      pairing.smaller_sizes[blocks[index]] = before;
      all += size;
      unmatched += (is_in_order ? before <= size : sizes.contains(before)) ? 0 : size;
    }
  }
  pairing.unmatched_share = all > 0 ? unmatched / all : 1;
  return pairing;
}

}  // namespace

BatchModel::BatchModel(Run smaller, Run larger)
    : larger_(larger),
      smaller_batch_(smaller.batch),
      events_(steps_in_common(*larger.trace, *smaller.trace)),
      steps_vary_(has_varying_steps(*smaller.trace) || has_varying_steps(*larger.trace)) {
  const Events small_events = steps_in_common(*smaller.trace, *larger.trace);
  const double growth = static_cast<double>(larger.batch) / static_cast<double>(smaller.batch);
  const auto pair_by = [&](const auto& small_key, const auto& large_key) {
    return pair_blocks(*smaller.trace, sort_blocks(small_events, small_key), *larger.trace,
                       sort_blocks(events_, large_key), growth);
  };
  Pairing pairing = pair_by(OriginKeys(*smaller.trace), OriginKeys(*larger.trace));
  // The script may have been copied or edited between the runs, which changes every stack.
  if (std::ranges::equal(small_events, events_, {}, &TraceEvent::op, &TraceEvent::op)) {
    const auto same = [](std::uint32_t /*block*/) { return 0; };
    Pairing in_order = pair_by(same, same);
    if (in_order.unmatched_share < pairing.unmatched_share) pairing = std::move(in_order);
  }
  smaller_sizes_ = std::move(pairing.smaller_sizes);
  unmatched_share_ = pairing.unmatched_share;
  const std::size_t real_peak = peak_of(*smaller.trace, small_events);
  if (const Result<Trace> modelled = trace_at(smaller.batch); modelled && real_peak != 0) {
    check_ratio_ =
        static_cast<double>(modelled->peak_live_bytes()) / static_cast<double>(real_peak);
  }
}

double BatchModel::size_at(std::uint32_t block, std::size_t batch) const noexcept {
  const double small = smaller_sizes_[block];
  const double large = size_of(*larger_.trace, block);
  if (batch == smaller_batch_) return small;
  if (batch == larger_.batch || small == large) return large;
  const auto low = static_cast<double>(smaller_batch_);
  const auto high = static_cast<double>(larger_.batch);
  const auto wanted = static_cast<double>(batch);
  if (steps_vary_) return std::max(small / low, large / high) * wanted;
  if (small > large) return small;
  // As the similarities of a contrastive loss do.
  if (large * low * low == small * high * high) return large * wanted * wanted / (high * high);
  return large + (large - small) / (high - low) * (wanted - high);
}

Result<Trace> BatchModel::trace_at(std::size_t batch) const {
  const Trace& source = *larger_.trace;
  Trace trace;
  detail::BlockSizes sizes(source);
  for (const TraceEvent& event : events_) {
    const TraceSize size = sizes.advance(event).after;
    if (detail::is_failure(event.op)) continue;
    TraceRow row{.op = event.op,
                 .id = event.block,
                 .stream = event.stream,
                 .alignment = source.blocks()[event.block].alignment(),
                 .group = source.group(event.block)};
    if (event.op == TraceOp::kAlloc || event.op == TraceOp::kResize) {
      const double scale =
          size_at(event.block, batch) / std::max(size_of(source, event.block), 1.0);
      const auto scaled = [&](std::size_t bytes) {
        return static_cast<std::size_t>(std::clamp(std::round(static_cast<double>(bytes) * scale),
                                                   1.0, static_cast<double>(kMaxRequestBytes)));
      };
      row.bytes = scaled(size.bytes);
      row.max_bytes = size.max_bytes != 0 ? scaled(size.max_bytes) : 0;
    }
    if (Status added = trace.append(row); !added) return added.error();
  }
  return trace;
}

}  // namespace snugfit::python
