#include "trace/file/cells.hpp"

#include <algorithm>
#include <charconv>

#include "trace/group_bytes.hpp"

namespace snugfit::detail {
namespace {

constexpr std::string_view kDigits = "0123456789";
// A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
constexpr std::string_view kNeedsApostrophe = "=+-@'";

template <typename Number>
std::errc read_digits(std::string_view digits, int base, Number& value) {
  const char* const end = digits.data() + digits.size();
  const std::from_chars_result result = std::from_chars(digits.data(), end, value, base);
  return result.ptr == end ? result.ec : std::errc::invalid_argument;
}

Error refusal(const char* why) { return Error(ErrorCode::kMalformedInput, why); }

/// Drops ".0" and ".00", but not the thousands of "1.000" or "1,000,000".
std::string_view without_zero_fraction(std::string_view cell) {
  const std::size_t mark = cell.find_last_not_of('0');
  if (mark == cell.npos || (cell[mark] != '.' && cell[mark] != ',')) return cell;
  const std::size_t zeros = cell.size() - mark - 1;
  const bool may_group = cell.find(cell[mark]) < mark || (zeros == 3 && mark <= 3);
  return zeros == 0 || may_group ? cell : cell.substr(0, mark);
}

/// The digits of "1.024E+03". Empty for "1.02E+03", which a spreadsheet may have rounded.
std::string without_exponent(std::string_view cell, std::size_t letter) {
  std::size_t exponent = 0;
  if (letter == 0 || read_digits(cell.substr(letter + 2), 10, exponent) != std::errc()) return {};
  std::string digits(cell.substr(0, letter));
  if (digits.size() > 1) {
    if (digits[1] != '.' && digits[1] != ',') return {};
    digits.erase(1, 1);
  }
  if (digits.size() <= exponent || digits.find_first_not_of('0', exponent + 1) != digits.npos) {
    return {};
  }
  return digits.substr(0, exponent + 1);
}

/// The digits of "1,234,567" or "1 234 567"; empty unless they are grouped in threes.
std::string ungroup(std::string_view cell) {
  const std::size_t first = cell.find_first_not_of(kDigits);
  if (first == cell.npos) return std::string(cell);
  if (first == 0 || first > 3 || cell[0] == '0') return {};
  std::string digits(cell.substr(0, first));
  cell.remove_prefix(first);
  for (const std::string_view mark :
       {",", ".", " ", "'", "_", "\xa0", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"}) {
    if (!cell.starts_with(mark)) continue;
    while (cell.starts_with(mark) && cell.size() >= mark.size() + 3) {
      digits += cell.substr(mark.size(), 3);
      cell.remove_prefix(mark.size() + 3);
    }
    break;
  }
  return cell.empty() ? digits : std::string();
}

/// Undoes a spreadsheet's formatting. What is no number at all comes out as something else too.
Result<std::string> plain_digits(std::string_view cell, char decimal_mark) {
  if (cell.starts_with('-')) return refusal("is negative");
  if (cell.starts_with('+') || cell.starts_with('\'')) cell.remove_prefix(1);
  if (const std::size_t letter = std::min(cell.find("E+"), cell.find("e+")); letter != cell.npos) {
    std::string digits = without_exponent(cell, letter);
    if (!digits.empty()) return digits;
    return refusal("may have lost digits to scientific notation; save the column as plain numbers");
  }
  const std::string_view whole = without_zero_fraction(cell);
  std::string digits = ungroup(whole);
  if (!digits.empty() && whole == cell && std::count(cell.begin(), cell.end(), decimal_mark) == 1) {
    return refusal("could be thousands or a fraction; write it in digits alone");
  }
  return digits;
}

bool needs_escape(std::string_view tag, std::size_t at) {
  const auto byte = static_cast<unsigned char>(tag[at]);
  const bool last = at + 1 == tag.size();
  if (byte < ' ' || byte == 0x7f) return true;
  if (byte == '\\') return !last && tag[at + 1] == 'x';
  // Where cells end at semicolons, a spreadsheet would see the start of a cell after this one.
  if (byte == ';') return true;
  // Readers trim spaces, the no-break one too.
  if (byte == ' ') return at == 0 || last;
  const auto no_break_at = [&](std::size_t start) {
    return at - start < 2 && tag.substr(start).starts_with("\xc2\xa0");
  };
  return no_break_at(0) || (tag.size() >= 2 && no_break_at(tag.size() - 2));
}

void append_tag(std::string& text, std::string_view tag) {
  if (tag.empty()) return;
  const bool quoted = tag.find_first_of(",\"") != tag.npos;
  if (quoted) text += '"';
  if (kNeedsApostrophe.find(tag[0]) != tag.npos) text += '\'';
  for (std::size_t at = 0; at < tag.size(); ++at) {
    if (needs_escape(tag, at)) {
      const auto byte = static_cast<unsigned char>(tag[at]);
      text += {'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    } else {
      text.append(tag[at] == '"' ? 2 : 1, tag[at]);
    }
  }
  if (quoted) text += '"';
}

void append_number(std::string& text, std::uint64_t value) {
  char digits[20];
  text.append(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
}

void append_unless_zero(std::string& text, std::uint64_t value) {
  if (value != 0) append_number(text, value);
}

void append_row_as(std::string& text, std::string_view op, const TraceRow& row,
                   const Layout& layout) {
  text += op;
  for (const std::uint64_t value : {row.id, std::uint64_t{row.bytes}, row.stream}) {
    append_number(text += ',', value);
  }
  append_unless_zero(text += ',', row.alignment);
  append_tag(text += ',', row.tag);
  append_number(text += ',', row.device);
  if (layout.columns >= Columns::kThroughMaxBytes) append_unless_zero(text += ',', row.max_bytes);
  if (layout.columns >= Columns::kThroughGroup) append_unless_zero(text += ',', row.group);
  if (layout.columns >= Columns::kThroughKind) {
    append_unless_zero(text += ',', row.stack);
    append_tag(text += ',', row.kind);
  }
  text += '\n';
}

std::string header_of(const Layout& layout) {
  return std::string("op,id,bytes,stream,alignment,tag,device") +
         (layout.columns >= Columns::kThroughMaxBytes ? ",max_bytes" : "") +
         (layout.columns >= Columns::kThroughGroup ? ",pool_group" : "") +
         (layout.columns >= Columns::kThroughKind ? ",call_stack,block_kind\n" : "\n");
}

std::string without_joints(std::string_view name) {
  std::string letters(name);
  std::erase_if(letters,
                [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return letters;
}

}  // namespace

bool is_word(std::string_view cell, std::string_view lower_case) noexcept {
  return std::equal(cell.begin(), cell.end(), lower_case.begin(), lower_case.end(),
                    [](char given, char wanted) {
                      return (given >= 'A' && given <= 'Z' ? given + ('a' - 'A') : given) == wanted;
                    });
}

bool is_column_name(std::string_view cell, std::string_view name) {
  // Names of one word stay exact, since "_id" is a column that databases add.
  if (name.find('_') == name.npos) return is_word(cell, name);
  return is_word(without_joints(cell), without_joints(name));
}

Result<std::uint64_t> parse_number(std::string_view cell, char decimal_mark) {
  std::uint64_t value = 0;
  std::errc outcome = is_word(cell.substr(0, 2), "0x") ? read_digits(cell.substr(2), 16, value)
                                                       : read_digits(cell, 10, value);
  if (outcome == std::errc::invalid_argument) {
    const Result<std::string> digits = plain_digits(cell, decimal_mark);
    if (!digits) return digits.error();
    outcome = read_digits(*digits, 10, value);
  }
  if (outcome == std::errc()) return value;
  return refusal(outcome == std::errc::result_out_of_range ? "is too large"
                                                           : "is not a whole number");
}

std::string_view parse_tag(std::string_view cell, std::string& storage) {
  if (cell.size() > 1 && cell[0] == '\'' && kNeedsApostrophe.find(cell[1]) != cell.npos) {
    cell.remove_prefix(1);
  }
  if (cell.find('\\') == cell.npos) return cell;
  storage.clear();
  while (!cell.empty()) {
    unsigned char byte = 0;
    const bool escaped = cell.size() >= 4 && cell.starts_with("\\x") &&
                         read_digits(cell.substr(2, 2), 16, byte) == std::errc();
    storage += escaped ? static_cast<char>(byte) : cell[0];
    cell.remove_prefix(escaped ? 4 : 1);
  }
  return storage;
}

Layout layout_for(const Trace& trace) noexcept {
  const auto is_of_steps = [](const TraceReading& each) { return each.op >= TraceOp::kStep; };
  if (!trace.frames().empty() || std::ranges::any_of(trace.readings(), is_of_steps)) return {};
  const auto is_of_groups = [](const TraceEvent& event) { return is_of_a_group(event.op); };
  Layout layout{1, Columns::kThroughDevice};
  if (!trace.resizes().empty()) layout = {2, Columns::kThroughMaxBytes};
  if (std::ranges::any_of(trace.events(), is_of_groups)) layout = {3, Columns::kThroughGroup};
  const auto widen = [&](Columns columns) { layout.columns = std::max(layout.columns, columns); };
  for (std::uint32_t block = 0; block < trace.blocks().size(); ++block) {
    if (trace.max_bytes(block) != 0) widen(Columns::kThroughMaxBytes);
    if (trace.group(block) != 0) widen(Columns::kThroughGroup);
    if (!trace.kind(block).empty()) widen(Columns::kThroughKind);
  }
  return layout;
}

void append_opening(std::string& text, const Layout& layout) {
  text += header_of(layout);
  append_row_as(text, kVersionOp, {.id = layout.version}, layout);
}

void append_row(std::string& text, const TraceRow& row, const Layout& layout) {
  append_row_as(text, to_string(row.op), row, layout);
}

void append_closing(std::string& text, const Layout& layout) {
  append_row_as(text, kEndOp, {}, layout);
}

bool starts_as_written_trace(std::string_view start) {
  const auto starts_as = [&](Columns columns) {
    const std::string opening = header_of({.columns = columns}).append(kVersionOp).append(",");
    return opening.starts_with(start.substr(0, opening.size()));
  };
  return starts_as(Columns::kThroughDevice) || starts_as(Columns::kThroughMaxBytes) ||
         starts_as(Columns::kThroughGroup) || starts_as(Columns::kThroughKind);
}

}  // namespace snugfit::detail
