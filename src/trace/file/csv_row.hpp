#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace snugfit::detail {

/// Splits one CSV row into cells. Inside quotes, a row goes on over several lines.
class CsvRow {
 public:
  explicit CsvRow(char delimiter = ',') noexcept : delimiter_(delimiter) {}

  /// Starts a new row, or continues an open one.
  void add_line(std::string_view line);
  bool is_open() const noexcept { return in_quotes_; }

  char delimiter() const noexcept { return delimiter_; }
  std::size_t text_bytes() const noexcept { return text_.size() + ends_.size(); }
  bool is_blank() const noexcept;
  std::size_t size() const noexcept { return ends_.size(); }
  /// Without its quotes and the space around it. Empty past the end of the row.
  std::string_view operator[](std::size_t column) const noexcept;

 private:
  char delimiter_;
  bool in_quotes_ = false;
  std::string text_;
  std::vector<std::size_t> ends_;
};

}  // namespace snugfit::detail
