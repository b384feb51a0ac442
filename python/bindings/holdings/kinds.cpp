#include "kinds.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "trace/block_sizes.hpp"

namespace snugfit::python {
namespace {

class LiveKinds {
 public:
  explicit LiveKinds(const Trace& trace) noexcept : trace_(trace), sizes_(trace) {}

  /// Must be given every event, in order. Returns the live bytes had it not failed.
  BytesByKind advance(const TraceEvent& event) {
    const detail::BlockSizes::Change change = sizes_.advance(event);
    BytesByKind after = live_;
    const auto apply = [&](std::size_t kind) {
      const detail::LiveChange live = groups_[kind].apply(event.op, trace_.group(event.block),
                                                          {change.before, change.after.bytes});
      after[kind] += live.gained - live.lost;
    };
    if (detail::is_of_a_group(event.op)) {
      for (std::size_t kind = 0; kind < kKindCount; ++kind) apply(kind);
    } else {
      apply(kind_of(trace_, event.block));
    }
    if (!detail::is_failure(event.op)) live_ = after;
    return after;
  }

  const BytesByKind& live() const noexcept { return live_; }

 private:
  const Trace& trace_;
  detail::BlockSizes sizes_;
  std::array<detail::GroupBytes, kKindCount> groups_;
  BytesByKind live_{};
};

std::size_t total(const BytesByKind& bytes) { return std::reduce(bytes.begin(), bytes.end()); }

}  // namespace

bool has_kinds(const Trace& trace) noexcept {
  for (std::uint32_t block = 0; block < trace.blocks().size(); ++block) {
    if (kind_named(trace.kind(block)) != Kind::kOther) return true;
  }
  return false;
}

std::vector<BytesByKind> kinds_over_time(const Trace& trace, std::size_t events_per_column) {
  std::vector<BytesByKind> columns;
  LiveKinds kinds(trace);
  for (std::size_t index = 0; index < trace.events().size(); ++index) {
    kinds.advance(trace.events()[index]);
    if (index % events_per_column == 0) columns.emplace_back();
    if (total(kinds.live()) > total(columns.back())) columns.back() = kinds.live();
  }
  return columns;
}

std::size_t peak_without(const Trace& trace, const std::vector<Kind>& kinds,
                         std::optional<std::size_t> request) {
  LiveKinds live(trace);
  std::size_t peak = 0;
  for (std::size_t index = 0; index < trace.events().size(); ++index) {
    BytesByKind bytes = live.advance(trace.events()[index]);
    if (index != request) bytes = live.live();
    for (const Kind kind : kinds) bytes[static_cast<std::size_t>(kind)] = 0;
    peak = std::max(peak, total(bytes));
  }
  return peak;
}

std::size_t mapped_bytes(const Trace& trace) noexcept {
  std::optional<std::size_t> bytes;
  for (const TraceReading& reading : trace.readings()) {
    // Weights are found some time after they are mapped.
    if (reading.op == TraceOp::kMapped &&
        (!bytes || reading.events_before <= trace.events_to_peak()))
      bytes = reading.bytes;
  }
  return bytes.value_or(0);
}

std::vector<Holding> holdings_at_peak(const Trace& trace) {
  std::map<std::tuple<std::uint32_t, std::uint32_t, std::size_t>, std::size_t> sums;
  const auto add = [&](std::uint32_t block, std::size_t bytes) {
    sums[{trace.stack(block), trace.blocks()[block].tag, kind_of(trace, block)}] += bytes;
  };
  detail::for_each_live_block(trace, trace.events_to_peak(), add);
  std::vector<Holding> holdings;
  for (const auto& [key, bytes] : sums)
    holdings.push_back({std::get<0>(key), std::get<1>(key), std::get<2>(key), bytes});
  return holdings;
}

}  // namespace snugfit::python
