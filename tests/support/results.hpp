#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "snugfit/result.hpp"
#include "support/must.hpp"

namespace snugfit::test {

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
