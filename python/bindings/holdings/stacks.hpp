#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "snugfit/trace.hpp"

// Reads the frames of a trace. In each function a stack is its innermost frame's id, or 0.
namespace snugfit::python {

/// The parts of "file.py:12 in function [package]". All are empty if the text is not a line.
struct SourceLine {
  explicit SourceLine(std::string_view text) noexcept;

  bool is_the_users() const noexcept { return !place.empty() && package.empty(); }

  std::string_view place;
  std::string_view function;
  std::string_view package;
};

std::string_view text_of(const Trace& trace, std::uint32_t stack) noexcept;

/// By stack: its innermost line of the user's, or failing that of a library's, or 0.
std::vector<std::uint32_t> lines_to_blame(const Trace& trace);

/// By block: a number that is equal in any two traces where the stack and the tag are.
class OriginKeys {
 public:
  explicit OriginKeys(const Trace& trace);

  std::uint64_t operator()(std::uint32_t block) const noexcept;

 private:
  const Trace& trace_;
  std::vector<std::uint64_t> by_stack_;
  std::vector<std::uint64_t> by_tag_;
};

constexpr std::uint64_t mix(std::uint64_t key, std::uint64_t more) noexcept {
  const std::uint64_t product = (key ^ more) * 0x9e3779b97f4a7c15 + more;
  return product ^ (product >> 29);
}

}  // namespace snugfit::python
