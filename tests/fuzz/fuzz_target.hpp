#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/text.hpp"
#include "support/random_programs/expect.hpp"

namespace snugfit::test {

/// Each fuzzer defines this. It throws to report a broken property.
void fuzz(std::span<const std::uint8_t> input);

inline std::string_view as_text(std::span<const std::uint8_t> input) {
  return {reinterpret_cast<const char*>(input.data()), input.size()};
}

/// Whatever the input held, the message that refuses it is short and safe on a terminal.
inline void expect_readable(const Error& error) {
  const std::string_view message = error.message();
  expect(!message.empty() && detail::printable(message, 2000) == message, error.message());
}

}  // namespace snugfit::test
