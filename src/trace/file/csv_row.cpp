#include "trace/file/csv_row.hpp"

namespace snugfit::detail {
namespace {

constexpr std::string_view kNoBreakSpace = "\xc2\xa0";

bool is_space(char byte) { return byte == ' ' || byte == '\t' || byte == '\n'; }

std::string_view trim(std::string_view text) {
  while (!text.empty() && (is_space(text.front()) || text.starts_with(kNoBreakSpace))) {
    text.remove_prefix(is_space(text.front()) ? 1 : kNoBreakSpace.size());
  }
  while (!text.empty() && (is_space(text.back()) || text.ends_with(kNoBreakSpace))) {
    text.remove_suffix(is_space(text.back()) ? 1 : kNoBreakSpace.size());
  }
  return text;
}

}  // namespace

void CsvRow::add_line(std::string_view line) {
  if (in_quotes_) {
    text_ += '\n';
  } else {
    text_.clear();
    ends_.clear();
  }
  const std::size_t kept = text_.size();
  text_.resize(kept + line.size());
  char* const start = text_.data();
  char* out = start + kept;
  // A quote opens only at the start of a cell; elsewhere it is text, as in 5" disk.
  bool cell_started = in_quotes_;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const char byte = line[at];
    if (byte == '"' && in_quotes_) {
      in_quotes_ = at + 1 < line.size() && line[at + 1] == '"';
      if (in_quotes_) *out++ = line[++at];
    } else if (byte == '"' && !cell_started) {
      in_quotes_ = cell_started = true;
    } else if (byte == delimiter_ && !in_quotes_) {
      ends_.push_back(out - start);
      cell_started = false;
    } else {
      *out++ = byte;
      cell_started = cell_started || !is_space(byte);
    }
  }
  text_.resize(out - start);
  if (!in_quotes_) ends_.push_back(text_.size());
}

bool CsvRow::is_blank() const noexcept { return trim(text_).empty(); }

std::string_view CsvRow::operator[](std::size_t column) const noexcept {
  if (column >= ends_.size()) return {};
  const std::size_t start = column == 0 ? 0 : ends_[column - 1];
  return trim({text_.data() + start, ends_[column] - start});
}

}  // namespace snugfit::detail
