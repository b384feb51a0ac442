#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "snugfit/trace.hpp"
#include "trace/file/csv_row.hpp"

namespace snugfit::detail {

/// Builds a Trace from a file's lines: finds the header, and gives each row below it its meaning.
class RowReader {
 public:
  Status read_line(std::string_view line, std::size_t number);
  /// `rest` follows the last line ending. If `torn`, the file is known to be damaged after it.
  Result<Trace> finish(std::string_view rest, std::size_t number, bool torn);

 private:
  enum Column {
    kOp,
    kId,
    kBytes,
    kStream,
    kAlignment,
    kTag,
    kDevice,
    kMaxBytes,
    kGroup,
    kStack,
    kKind,
    kColumnCount
  };
  static constexpr std::size_t kAbsent = ~std::size_t{0};

  Status look_for_header(std::string_view line);
  Status read_header();
  Status check_header() const;
  Status read_row();
  Status read_version();
  /// Leaves `value` alone if the cell is empty and may be.
  template <typename Number>
  Status read_number(Column column, bool required, Number& value) const;
  bool looks_cut_off(std::string_view last_line) const;
  std::string_view cell(Column column) const noexcept { return row_[columns_[column]]; }
  Error error(const std::string& message) const;

  Trace trace_;
  CsvRow row_;
  std::string tag_storage_;
  std::string kind_storage_;
  std::array<std::size_t, kColumnCount> columns_{};
  std::size_t header_line_ = 0;
  std::size_t header_cells_ = 0;
  std::size_t required_cells_ = 0;
  std::size_t row_line_ = 0;
  std::size_t title_rows_ = 0;
  std::size_t first_title_line_ = 0;
  bool has_rows_ = false;
  bool awaits_end_ = false;
};

}  // namespace snugfit::detail
