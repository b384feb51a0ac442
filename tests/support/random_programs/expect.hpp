#pragma once

#include <stdexcept>
#include <string>

#include "support/must.hpp"

namespace snugfit::test {

inline void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

inline void expect_equal(std::uint64_t found, std::uint64_t wanted, const char* what) {
  if (found == wanted) return;
  throw std::runtime_error(std::string(what) + " is " + std::to_string(found) + ", not " +
                           std::to_string(wanted));
}

template <typename T>
void expect_error(const Result<T>& result, ErrorCode code) {
  expect(!result && result.error().code() == code, "misuse did not get its own error");
}

}  // namespace snugfit::test
