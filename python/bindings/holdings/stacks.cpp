#include "stacks.hpp"

#include <functional>

namespace snugfit::python {

SourceLine::SourceLine(std::string_view text) noexcept {
  constexpr std::string_view kIn = " in ";
  const std::size_t in = text.rfind(kIn);
  if (in == text.npos || in == 0) return;
  const std::size_t colon = text.find_last_not_of("0123456789", in - 1);
  if (colon == text.npos || colon == in - 1 || text[colon] != ':') return;
  place = text.substr(0, in);
  function = text.substr(in + kIn.size());
  const std::size_t bracket = function.rfind(" [");
  if (bracket == text.npos || !function.ends_with(']')) return;
  package = function.substr(bracket + 2, function.size() - bracket - 3);
  function = function.substr(0, bracket);
}

std::string_view text_of(const Trace& trace, std::uint32_t stack) noexcept {
  return stack == 0 ? "" : trace.frames()[stack - 1].text;
}

std::vector<std::uint32_t> lines_to_blame(const Trace& trace) {
  std::vector<std::uint32_t> lines{0};
  std::vector<bool> has_users_line{false};
  for (const TraceFrame& frame : trace.frames()) {
    const SourceLine line(frame.text);
    const bool is_better =
        line.is_the_users() || (!line.place.empty() && !has_users_line[frame.caller]);
    lines.push_back(is_better ? static_cast<std::uint32_t>(lines.size()) : lines[frame.caller]);
    has_users_line.push_back(line.is_the_users() || has_users_line[frame.caller]);
  }
  return lines;
}

OriginKeys::OriginKeys(const Trace& trace) : trace_(trace), by_stack_{0} {
  const std::hash<std::string_view> hash;
  for (const TraceFrame& frame : trace.frames())
    by_stack_.push_back(mix(by_stack_[frame.caller], hash(frame.text)));
  for (const TraceBlock& block : trace.blocks()) {
    while (by_tag_.size() <= block.tag)
      by_tag_.push_back(hash(trace.tag_name(static_cast<std::uint32_t>(by_tag_.size()))));
  }
}

std::uint64_t OriginKeys::operator()(std::uint32_t block) const noexcept {
  return mix(by_stack_[trace_.stack(block)], by_tag_[trace_.blocks()[block].tag]);
}

}  // namespace snugfit::python
