#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "snugfit/result.hpp"
#include "snugfit/trace_file.hpp"

// How values are spelled in the cells of a trace file.
namespace snugfit::detail {

// Ops that frame a file and add nothing to a Trace.
inline constexpr std::string_view kVersionOp = "version";
inline constexpr std::string_view kEndOp = "end";

/// Whether `cell` is `lower_case` in any letter case.
bool is_word(std::string_view cell, std::string_view lower_case) noexcept;

/// Whether `cell` is `name` in any letter case, however its words are joined: "Max Bytes".
bool is_column_name(std::string_view cell, std::string_view name);

/// Reads a whole number: decimal, 0x hexadecimal, or as a spreadsheet shows it ("1,024", "7.0").
/// A failure's message continues a sentence about the cell: "is negative".
Result<std::uint64_t> parse_number(std::string_view cell, char decimal_mark);

/// Undoes what append_row does to keep a tag inert and on one line.
std::string_view parse_tag(std::string_view cell, std::string& storage);

enum class Columns { kThroughDevice, kThroughMaxBytes, kThroughGroup, kThroughKind };

/// What a file is written as. The default can hold any row.
struct Layout {
  std::uint64_t version = kTraceFormatVersion;
  Columns columns = Columns::kThroughKind;
};

/// The oldest and narrowest that holds all of `trace`.
Layout layout_for(const Trace& trace) noexcept;

/// The header and the version row.
void append_opening(std::string& text, const Layout& layout = {});
void append_row(std::string& text, const TraceRow& row, const Layout& layout = {});
void append_closing(std::string& text, const Layout& layout = {});

/// Whether a file that starts with these bytes is snugfit's work, as far as they go. A trace that a
/// person or another tool made is not: it could not be made again.
bool starts_as_written_trace(std::string_view start);

}  // namespace snugfit::detail
