#pragma once

#include <c10/util/Exception.h>

#include <exception>
#include <string>
#include <utility>

#include "snugfit/result.hpp"

namespace snugfit::hooks {

/// Whether a smaller request might succeed, which is what PyTorch means by out of memory.
inline bool is_out_of_memory(const Error& error) noexcept {
  return error.code() == ErrorCode::kOutOfMemory || error.code() == ErrorCode::kSizeOverflow;
}

inline void check(const Status& status) {
  TORCH_CHECK(status.ok(), "snugfit: ", status.error().message());
}

template <typename T>
T checked(Result<T> result) {
  if (!result) check(result.error());
  return *std::move(result);
}

[[noreturn]] inline void unsupported(const char* what, const char* advice) {
  C10_THROW_ERROR(NotImplementedError, c10::str("snugfit does not support ", what, ": ", advice));
}

/// Runs the body of an entry point that Python calls. Returns null, or why it failed.
template <typename Body>
const char* failure_of(Body body) noexcept {
  static thread_local std::string reason;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    reason = error.what_without_backtrace();
  } catch (const std::exception& error) {
    reason = error.what();
  }
  return reason.c_str();
}

}  // namespace snugfit::hooks
