#include "chart.hpp"

#include <algorithm>
#include <cmath>
#include <new>
#include <numeric>
#include <unordered_map>
#include <utility>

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
    if (event.op == TraceOp::kAlloc || event.op == TraceOp::kResize) place(event, sample);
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

void Chart::place(const TraceEvent& event, const ReplaySample& sample) {
  const auto add_piece = [&](const void* address, std::size_t bytes) {
    addresses_.push_back(reinterpret_cast<std::uintptr_t>(address));
    pieces_.push_back({sample.event, bytes});
  };
  for (const ReplayPiece& piece : sample.pieces) add_piece(piece.home, piece.bytes);
  if (!sample.pieces.empty() || sample.bytes == 0) return;
  if (event.op == TraceOp::kResize) return add_piece(sample.address, sample.bytes);
  addresses_[event.block] = reinterpret_cast<std::uintptr_t>(sample.address);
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
  using Parts = std::pair<std::size_t, std::size_t>;  // From the first to past the last.
  const auto paint = [&](Parts parts, std::ptrdiff_t colour) {
    for (std::size_t part = parts.first; part < parts.second; ++part) {
      if (addresses_[part] == 0) continue;
      std::fill(now.begin() + first_row_from(offsets[part]),
                now.begin() + first_row_from(offsets[part] + bytes_of(part)), colour);
    }
  };
  std::unordered_map<std::uint32_t, Parts> in_pieces;  // By live block.
  std::size_t next_piece = 0;
  const auto apply = [&](std::size_t index) {
    const TraceEvent& event = events[index];
    Parts parts{event.block, event.block + 1};
    if (event.op == TraceOp::kFree || event.op == TraceOp::kResize) {
      const auto entry = in_pieces.extract(event.block);
      paint(entry ? entry.mapped() : parts, 0);
    }
    if (event.op != TraceOp::kAlloc && event.op != TraceOp::kResize) return;
    const std::size_t first_piece = next_piece;
    while (next_piece < pieces_.size() && pieces_[next_piece].event == index) ++next_piece;
    if (next_piece != first_piece || event.op == TraceOp::kResize) {
      parts = in_pieces[event.block] = {blocks.size() + first_piece, blocks.size() + next_piece};
    }
    const auto rank = std::find(tags.begin(), tags.end(), trace_.tag_name(blocks[event.block].tag));
    paint(parts, 1 + (rank - tags.begin()));
  };
  std::size_t next = 0;
  for (std::size_t column = 0; column < columns_.size(); ++column) {
    while (next <= columns_[column].event) apply(next++);
    for (std::size_t row = 0; row < rows; ++row) {
      map.cells[row * columns_.size() + column] = now[row];
    }
  }
  return map;
}

}  // namespace snugfit::python
