#pragma once

#include <gtest/gtest.h>

#include <stdexcept>
#include <string_view>
#include <type_traits>

#include "snugfit/result.hpp"

namespace snugfit::test {

/// The value of a Result that must have succeeded; otherwise the test fails with its message.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// For EXPECT_TRUE: the result failed with `code`, and its message contains `text`.
template <typename T>
testing::AssertionResult fails_with(const Result<T>& result, ErrorCode code,
                                    std::string_view text = "") {
  if (result) return testing::AssertionFailure() << "it succeeded";
  const Error& error = result.error();
  if (error.code() == code && std::string_view(error.message()).find(text) != text.npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << to_string(error.code()) << ": " << error.message();
}

}  // namespace snugfit::test
