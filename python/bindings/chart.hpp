#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "snugfit/replay.hpp"

namespace snugfit::python {

/// Boils a replay down to a fixed number of columns, however many events it has.
class Chart {
 public:
  /// A run of events. Its fullest moment stands for it, so that no peak is lost.
  struct Column {
    std::size_t event = 0;
    std::size_t most_live = 0;
    std::size_t least_live = 0;
    std::size_t held = 0;
  };

  struct AddressMap {
    /// The addresses that blocks ever had, laid end to end without the gaps between them. A block
    /// in a view counts where its bytes lie at home, so that no byte has two places.
    std::size_t span_bytes = 0;
    /// Row by row, what lay in the middle of each cell: 0 for nothing, 1 + the index of its tag
    /// among those given, or one more than the last of these for any other block.
    std::vector<std::uint8_t> cells;
  };

  Chart(const Trace& trace, std::size_t columns);

  /// A replay's callback may not throw, so address_map does if this ran out of host memory.
  void add(const ReplaySample& sample) noexcept;

  std::size_t events_per_column() const noexcept { return events_per_column_; }
  const std::vector<Column>& columns() const noexcept { return columns_; }
  /// The most that the original allocator held during each column; empty if the trace is silent.
  std::vector<std::size_t> original_held() const;
  AddressMap address_map(std::size_t rows, const std::vector<std::string>& tags) const;

 private:
  struct Piece {
    std::size_t event = 0;
    std::size_t bytes = 0;
  };

  void place(const TraceEvent& event, const ReplaySample& sample);
  std::size_t bytes_of(std::size_t part) const noexcept;
  /// Rewrites addresses as offsets that skip what no block ever covered, and returns their end.
  std::size_t close_gaps(std::vector<std::uintptr_t>& addresses) const;

  const Trace& trace_;
  std::size_t events_per_column_;
  std::vector<Column> columns_;
  /// By part: each block as it was allocated, 0 if that was not at home, and then each piece of a
  /// block that is in a view or has been resized.
  std::vector<std::uintptr_t> addresses_;
  std::vector<Piece> pieces_;  ///< By event.
  bool missed_a_piece_ = false;
};

}  // namespace snugfit::python
