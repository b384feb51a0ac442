#pragma once

#include <new>
#include <stdexcept>
#include <utility>

#include "snugfit/result.hpp"

/// Returns the error of a failed Result from the enclosing function.
#define SNUGFIT_TRY(expression)                                                    \
  do {                                                                             \
    if (const auto snugfit_tried = (expression); !snugfit_tried.ok()) [[unlikely]] \
      return snugfit_tried.error();                                                \
  } while (false)

namespace snugfit::detail {

/// Runs `body`, which returns a Result, and turns an exhausted host heap into an error.
template <typename Body>
auto catching(Body&& body) noexcept -> decltype(body()) {
  try {
    return std::forward<Body>(body)();
  } catch (const std::bad_alloc&) {
    return Error::host_memory_exhausted();
  } catch (const std::length_error&) {
    return Error::host_memory_exhausted();
  }
}

/// Runs a rollback on every way out of a scope, unless dismissed.
template <typename Undo>
class ScopeExit {
 public:
  explicit ScopeExit(Undo undo) noexcept : undo_(std::move(undo)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() {
    if (armed_) undo_();
  }
  void dismiss() noexcept { armed_ = false; }

 private:
  Undo undo_;
  bool armed_ = true;
};

}  // namespace snugfit::detail
