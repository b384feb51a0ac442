#include "chart.hpp"

#include <algorithm>
#include <cmath>
#include <new>
#include <numeric>

namespace snugfit::python {

Chart::Chart(const Trace& trace, std::size_t columns)
    : trace_(trace),
      events_per_column_(trace.events().size() / columns + 1),
      addresses_(trace.blocks().size()) {
  columns_.reserve(columns);
}

void Chart::add(const ReplaySample& sample) noexcept {
  const TraceEvent& event = trace_.events()[sample.event];
  try {
    if (event.op == TraceOp::kAlloc) place(event.block, sample);
  } catch (const std::bad_alloc&) {
    missed_a_piece_ = true;
  }
  if (columns_.empty() ||
      columns_.back().event / events_per_column_ != sample.event / events_per_column_) {
    columns_.push_back({sample.event, sample.live_bytes, sample.live_bytes, sample.held_bytes});
  }
  Column& column = columns_.back();
  if (sample.live_bytes > column.most_live) {
    column.most_live = sample.live_bytes;
    column.event = sample.event;
  }
  column.least_live = std::min(column.least_live, sample.live_bytes);
  column.held = std::max(column.held, sample.held_bytes);
}

void Chart::place(std::uint32_t block, const ReplaySample& sample) {
  if (sample.pieces.empty()) addresses_[block] = reinterpret_cast<std::uintptr_t>(sample.address);
  for (const ReplayPiece& piece : sample.pieces) {
    addresses_.push_back(reinterpret_cast<std::uintptr_t>(piece.home));
    pieces_.push_back({block, piece.bytes});
  }
}

std::size_t Chart::bytes_of(std::size_t part) const noexcept {
  const auto blocks = trace_.blocks();
  return part < blocks.size() ? blocks[part].bytes : pieces_[part - blocks.size()].bytes;
}

std::vector<std::size_t> Chart::original_held() const {
  std::vector<std::size_t> series;
  if (trace_.original_peak_held_bytes() == 0) return series;
  const auto readings = trace_.readings();
  auto reading = readings.begin();
  std::size_t held = 0;
  for (const Column& column : columns_) {
    const std::size_t end = (column.event / events_per_column_ + 1) * events_per_column_;
    std::size_t most = held;
    for (; reading != readings.end() && reading->events_before <= end; ++reading) {
      if (reading->op == TraceOp::kHeld) most = std::max(most, held = reading->bytes);
    }
    series.push_back(most);
  }
  return series;
}

std::size_t Chart::close_gaps(std::vector<std::uintptr_t>& addresses) const {
  std::vector<std::uint32_t> order(addresses.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::uint32_t left, std::uint32_t right) {
    return addresses[left] < addresses[right];
  });
  std::uintptr_t end = 0;
  std::size_t skipped = 0;
  for (const std::uint32_t part : order) {
    const std::uintptr_t address = addresses[part];
    if (address == 0) continue;
    if (address > end) skipped += address - end;
    end = std::max(end, address + bytes_of(part));
    addresses[part] = address - skipped;
  }
  return end - skipped;
}

Chart::AddressMap Chart::address_map(std::size_t rows, const std::vector<std::string>& tags) const {
  if (missed_a_piece_) throw std::bad_alloc();
  std::vector<std::uintptr_t> offsets = addresses_;
  AddressMap map{close_gaps(offsets), std::vector<std::uint8_t>(rows * columns_.size())};
  if (map.span_bytes == 0) return map;

  const auto first_row_from = [&](std::size_t offset) {
    const double share = static_cast<double>(offset) / static_cast<double>(map.span_bytes);
    return static_cast<std::ptrdiff_t>(std::ceil(share * static_cast<double>(rows) - 0.5));
  };
  const auto events = trace_.events();
  const auto blocks = trace_.blocks();
  std::vector<std::uint8_t> now(rows);
  const auto paint = [&](std::size_t part, const TraceEvent& event) {
    const std::ptrdiff_t first = first_row_from(offsets[part]);
    const std::ptrdiff_t last = first_row_from(offsets[part] + bytes_of(part));
    if (first == last) return;
    const auto rank = std::find(tags.begin(), tags.end(), trace_.tag_name(blocks[event.block].tag));
    std::fill(now.begin() + first, now.begin() + last,
              event.op == TraceOp::kAlloc ? 1 + (rank - tags.begin()) : 0);
  };
  std::size_t next = 0;
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    for (; next <= columns_[column].event; ++next) {
      const TraceEvent& event = events[next];
      if (event.op == TraceOp::kUse) continue;
      if (addresses_[event.block] != 0) paint(event.block, event);
      for (auto piece = std::ranges::lower_bound(pieces_, event.block, {}, &Piece::block);
           piece != pieces_.end() && piece->block == event.block; ++piece) {
        paint(blocks.size() + (piece - pieces_.begin()), event);
      }
    }
    for (std::size_t row = 0; row < rows; ++row) {
      map.cells[row * columns_.size() + column] = now[row];
    }
  }
  return map;
}

}  // namespace snugfit::python
