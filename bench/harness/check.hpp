#pragma once

#include <stdexcept>
#include <type_traits>
#include <utility>

#include "snugfit/result.hpp"

namespace snugfit::bench {

[[noreturn, gnu::noinline]] inline void fail(const Error& error) {
  throw std::runtime_error(error.message());
}

/// The value of a call that a benchmark cannot go on without.
template <typename T>
T check(Result<T> result) {
  if (!result) fail(result.error());
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

}  // namespace snugfit::bench
