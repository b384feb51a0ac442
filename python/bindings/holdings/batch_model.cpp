#include "batch_model.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "../job_shape.hpp"
#include "kinds.hpp"
#include "stacks.hpp"
#include "steps.hpp"
#include "trace/block_sizes.hpp"

namespace snugfit::python {
namespace {

using Events = std::span<const TraceEvent>;

/// The blocks of one key, in order.
struct Series {
  std::vector<std::uint32_t> blocks;
  double live_bytes = 0;
  double peak_bytes = 0;
};
using SeriesByKey = std::unordered_map<std::uint64_t, Series>;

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
SeriesByKey sort_blocks(const Trace& trace, Events events, const KeyOf& key_of) {
  SeriesByKey sorted;
  for (const TraceEvent& event : events) {
    if (event.op != TraceOp::kAlloc && event.op != TraceOp::kFree) continue;
    Series& series = sorted[key_of(event.block)];
    if (event.op == TraceOp::kAlloc) series.blocks.push_back(event.block);
    series.live_bytes += size_of(trace, event.block) * (event.op == TraceOp::kAlloc ? 1 : -1);
    series.peak_bytes = std::max(series.peak_bytes, series.live_bytes);
  }
  return sorted;
}

auto by_origin_and_kind(const Trace& trace) {
  return [&trace, origin = OriginKeys(trace)](std::uint32_t block) {
    return mix(origin(block), kind_of(trace, block));
  };
}

std::size_t peak_of(const Trace& trace, Events events) {
  detail::BlockSizes sizes(trace);
  Level level;
  for (const TraceEvent& event : events) level.apply(event.op, sizes.advance(event).live);
  return level.peak;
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

/// Blocks of one key are paired in order. Their numbers may differ, as with a block for each sample
/// or another algorithm. Those of a stack then grow as their peak does, in proportion at most. With
/// no stack, a block is looked for at its own size, and then in proportion to the batch.
Pairing pair_blocks(const Trace& smaller, const SeriesByKey& small_series, const Trace& larger,
                    const SeriesByKey& large_series, double growth) {
  Pairing pairing{std::vector<double>(larger.blocks().size())};
  double all = 0;
  double unmatched = 0;
  const Series none;
  for (const auto& [key, series] : large_series) {
    const auto found = small_series.find(key);
    const Series& partners = found != small_series.end() ? found->second : none;
    const bool is_in_order = partners.blocks.size() == series.blocks.size();
    std::set<double> sizes;
    if (!is_in_order) {
      for (const std::uint32_t partner : partners.blocks) sizes.insert(size_of(smaller, partner));
    }
    for (std::size_t index = 0; index < series.blocks.size(); ++index) {
      const std::uint32_t block = series.blocks[index];
      const double size = size_of(larger, block);
      double& before = pairing.smaller_sizes[block];
      bool is_matched = false;
      if (is_in_order) {
        before = size_of(smaller, partners.blocks[index]);
        is_matched = before <= size;
      } else if (larger.stack(block) != 0 && partners.peak_bytes > 0) {
        before = size * std::clamp(partners.peak_bytes / series.peak_bytes, 1 / growth, 1.0);
        is_matched = partners.peak_bytes <= series.peak_bytes;
      } else {
        before = sizes.contains(size) ? size : std::round(size / growth);
        is_matched = sizes.contains(before);
      }
      all += size;
      unmatched += is_matched ? 0 : size;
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
    return pair_blocks(*smaller.trace, sort_blocks(*smaller.trace, small_events, small_key),
                       *larger.trace, sort_blocks(*larger.trace, events_, large_key), growth);
  };
  Pairing pairing = pair_by(by_origin_and_kind(*smaller.trace), by_origin_and_kind(*larger.trace));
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
  // A block of all pairs, as in a contrastive loss, may leave out the diagonal, or a half of it.
  for (const double more : {0.0, -1.0, 1.0}) {
    const auto pairs = [more](double samples) { return samples * (samples + more); };
    if (large * pairs(low) == small * pairs(high)) return large * pairs(wanted) / pairs(high);
  }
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
