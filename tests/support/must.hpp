#pragma once

#include <stdexcept>
#include <type_traits>

#include "snugfit/result.hpp"

namespace snugfit::test {

/// The value of a Result that must have succeeded; otherwise the test fails with its message.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

}  // namespace snugfit::test
