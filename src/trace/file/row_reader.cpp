#include "trace/file/row_reader.hpp"

#include <algorithm>
#include <limits>
#include <optional>

#include "core/status.hpp"
#include "core/text.hpp"
#include "snugfit/trace_file.hpp"
#include "trace/file/cells.hpp"
#include "trace/file/line_splitter.hpp"
#include "trace/group_bytes.hpp"

namespace snugfit::detail {
namespace {

constexpr const char* kColumnNames[] = {"op",         "id",         "bytes",     "stream",
                                        "alignment",  "tag",        "device",    "max_bytes",
                                        "pool_group", "call_stack", "block_kind"};
constexpr TraceOp kOps[] = {
    TraceOp::kAlloc,      TraceOp::kFree,         TraceOp::kUse,      TraceOp::kFailed,
    TraceOp::kHeld,       TraceOp::kAvailable,    TraceOp::kCapacity, TraceOp::kNote,
    TraceOp::kResize,     TraceOp::kFailedResize, TraceOp::kSleep,    TraceOp::kWake,
    TraceOp::kFailedWake, TraceOp::kKeep,         TraceOp::kUnkeep,   TraceOp::kRelease,
    TraceOp::kStep,       TraceOp::kMapped,       TraceOp::kFrame,    TraceOp::kKind};

std::optional<TraceOp> find_op(std::string_view cell) {
  for (const TraceOp op : kOps) {
    if (is_word(cell, to_string(op))) return op;
  }
  return std::nullopt;
}

bool starts_an_op(std::string_view cell) {
  const auto starts = [&](std::string_view op) { return is_word(cell, op.substr(0, cell.size())); };
  return starts(kVersionOp) || starts(kEndOp) ||
         std::any_of(std::begin(kOps), std::end(kOps),
                     [&](TraceOp op) { return starts(to_string(op)); });
}

bool is_comment(std::string_view text) { return text.starts_with('#') || text.starts_with("```"); }

bool has_cell(const CsvRow& row, std::string_view word) {
  for (std::size_t index = 0; index < row.size(); ++index) {
    if (is_word(row[index], word)) return true;
  }
  return false;
}

Error no_header(std::size_t line) {
  return line_error(line, "not a snugfit trace: expected the header op,id,bytes,stream");
}

}  // namespace

Error RowReader::error(const std::string& message) const { return line_error(row_line_, message); }

Status RowReader::read_line(std::string_view line, std::size_t number) {
  if (!row_.is_open()) row_line_ = number;
  if (header_line_ == 0) return look_for_header(line);
  if (!row_.is_open() && is_comment(line) && columns_[kOp] == 0) return {};
  row_.add_line(line);
  if (row_.text_bytes() > kMaxTraceRowBytes + 1) {
    return error("a quote is not closed within " + std::to_string(kMaxTraceRowBytes) + " bytes");
  }
  return row_.is_open() || row_.is_blank() ? Status() : read_row();
}

Status RowReader::look_for_header(std::string_view line) {
  if (line.find_first_not_of(" \t,;|\"") == line.npos) return {};
  for (const char delimiter : {',', ';', '\t', '|'}) {
    CsvRow row(delimiter);
    row.add_line(line);
    if (row.is_open()) continue;
    const int naming_cells = int{has_cell(row, "op")} + int{has_cell(row, "id")};
    if (naming_cells == 2 || (naming_cells == 1 && has_cell(row, "stream"))) {
      row_ = std::move(row);
      return read_header();
    }
    // Taking an event for a title would lose it without a word.
    const bool is_event =
        has_cell(row, "alloc") || has_cell(row, "free") || has_cell(row, "resize");
    if (row.size() >= 3 && !row[1].empty() && is_event) return no_header(row_line_);
  }
  if (title_rows_++ == 0) first_title_line_ = row_line_;
  return title_rows_ < kMaxTraceTitleRows ? Status() : no_header(first_title_line_);
}

Status RowReader::read_header() {
  header_line_ = row_line_;
  header_cells_ = row_.size();
  columns_.fill(kAbsent);
  for (std::size_t index = 0; index < row_.size(); ++index) {
    for (std::size_t column = 0; column < kColumnCount; ++column) {
      if (!is_column_name(row_[index], kColumnNames[column])) continue;
      if (columns_[column] != kAbsent) {
        return error(std::string("the header has two '") + kColumnNames[column] + "' columns");
      }
      columns_[column] = index;
      if (column <= kStream) required_cells_ = index + 1;
    }
  }
  // The other columns are checked after the version row: a newer version may not have them.
  return columns_[kOp] == kAbsent || columns_[kId] == kAbsent ? check_header() : Status();
}

Status RowReader::check_header() const {
  for (const Column column : {kOp, kId, kBytes, kStream}) {
    if (columns_[column] != kAbsent) continue;
    return line_error(header_line_,
                      std::string("the header has no '") + kColumnNames[column] + "' column");
  }
  return {};
}

template <typename Number>
Status RowReader::read_number(Column column, bool required, Number& value) const {
  const std::string_view text = cell(column);
  if (text.empty())
    return required ? error(kColumnNames[column] + std::string(" is empty")) : Status();
  const Result<std::uint64_t> number = parse_number(text, row_.delimiter() == ';' ? ',' : '.');
  if (!number || *number > std::numeric_limits<Number>::max()) {
    return error(kColumnNames[column] + (" '" + printable(text) + "' ") +
                 (number ? "is too large" : number.error().message()));
  }
  value = static_cast<Number>(*number);
  return {};
}

Status RowReader::read_version() {
  std::uint64_t version = 0;
  SNUGFIT_TRY(read_number(kId, true, version));
  if (version > kTraceFormatVersion) {
    return Error(ErrorCode::kUnsupported,
                 error("the trace has format version " + std::to_string(version) +
                       ", and this snugfit reads up to version " +
                       std::to_string(kTraceFormatVersion) + "; upgrade snugfit")
                     .message());
  }
  if (version == 0) return error("format versions start at 1");
  if (has_rows_) return error("the version row must come straight after the header");
  has_rows_ = awaits_end_ = true;
  return check_header();
}

Status RowReader::read_row() {
  const std::optional<TraceOp> op = find_op(cell(kOp));
  if (!op && is_word(cell(kOp), kVersionOp)) return read_version();
  if (!op && is_comment(row_[0])) return {};
  if (!std::exchange(has_rows_, true)) SNUGFIT_TRY(check_header());
  if (!op && is_word(cell(kOp), kEndOp)) {
    awaits_end_ = false;
    return {};
  }
  for (std::size_t index = header_cells_; index < row_.size(); ++index) {
    if (!row_[index].empty()) return error("the row has more cells than the header");
  }
  if (row_.size() < required_cells_) {
    return error("expected " + std::to_string(required_cells_) + " cells, but found " +
                 std::to_string(row_.size()));
  }
  if (!op) {
    std::string known;
    for (const TraceOp each : kOps)
      known += std::string(known.empty() ? "" : ", ") + to_string(each);
    return error("unknown op '" + printable(cell(kOp)) + "'; expected " + known);
  }

  const bool repeats_size = op == TraceOp::kFree || op == TraceOp::kUse;
  const bool has_id = repeats_size || op == TraceOp::kAlloc || op == TraceOp::kResize ||
                      op == TraceOp::kFailedResize;
  const bool describes = op == TraceOp::kFrame || op == TraceOp::kKind;
  const bool has_size = !repeats_size && !describes && op != TraceOp::kNote &&
                        op != TraceOp::kStep && !is_of_a_group(*op);
  TraceRow row{.op = *op,
               .tag = parse_tag(cell(kTag), tag_storage_),
               .kind = parse_tag(cell(kKind), kind_storage_)};
  SNUGFIT_TRY(read_number(kId, has_id || describes, row.id));
  SNUGFIT_TRY(read_number(kBytes, has_size, row.bytes));
  SNUGFIT_TRY(read_number(kStream, has_id || op == TraceOp::kFailed, row.stream));
  SNUGFIT_TRY(read_number(kAlignment, false, row.alignment));
  SNUGFIT_TRY(read_number(kDevice, false, row.device));
  SNUGFIT_TRY(read_number(kMaxBytes, false, row.max_bytes));
  SNUGFIT_TRY(read_number(kGroup, false, row.group));
  SNUGFIT_TRY(read_number(kStack, false, row.stack));
  Status added = trace_.append(row);
  if (added || added.error().code() != ErrorCode::kMalformedInput) return added;
  return error(added.error().message());
}

// Whoever writes a version row ends every row with a newline. People do not, so their last row
// counts as cut off only if it visibly stops short.
bool RowReader::looks_cut_off(std::string_view last_line) const {
  CsvRow last = row_;
  last.add_line(last_line);
  const std::string_view op = last[columns_[kOp]];
  if (is_word(op, kEndOp)) return false;
  if (awaits_end_) return true;
  if (last.is_blank() || last.is_open() || !starts_an_op(op)) return false;
  return last.size() < required_cells_ ||
         (last.size() == required_cells_ && last[required_cells_ - 1].empty());
}

Result<Trace> RowReader::finish(std::string_view rest, std::size_t number, bool torn) {
  const bool drop_rest = header_line_ != 0 && (torn || looks_cut_off(rest));
  if (!drop_rest) SNUGFIT_TRY(read_line(rest, number));
  if (header_line_ == 0) {
    return title_rows_ == 0 && !torn ? line_error(1, "the file is empty")
                                     : no_header(std::max<std::size_t>(first_title_line_, 1));
  }
  SNUGFIT_TRY(check_header());
  if (row_.is_open()) return error("a quote is never closed");
  if (drop_rest || awaits_end_) {
    SNUGFIT_TRY(trace_.add_warning(
        "line " + std::to_string(number) +
        ": the trace is cut off, as by a killed process or a full disk; it was read up to its last "
        "whole row"));
  }
  return std::move(trace_);
}

}  // namespace snugfit::detail
