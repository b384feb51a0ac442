#pragma once

#include <optional>
#include <type_traits>
#include <utility>

#include "snugfit/error.hpp"

namespace snugfit {

/// A value or an Error. Test it before use: `value()` on a failure throws BadResultAccess, which
/// has the error's message, and `*` and `->` do not check.
template <typename T>
class [[nodiscard]] Result {
 public:
  template <typename U = T>
  requires(std::is_convertible_v<U&&, T> && !std::is_same_v<std::remove_cvref_t<U>, Result> &&
           !std::is_same_v<std::remove_cvref_t<U>, Error>) Result(U&& value)
      : value_(std::in_place, std::forward<U>(value)) {}
  Result(Error error) noexcept : error_(std::move(error)) {}

  bool ok() const noexcept { return value_.has_value(); }
  explicit operator bool() const noexcept { return ok(); }
  /// Only for a failure.
  const Error& error() const noexcept { return error_; }

  /// Throws BadResultAccess on a failure.
  T& value() & {
    if (!ok()) error_.raise();
    return *value_;
  }
  const T& value() const& {
    if (!ok()) error_.raise();
    return *value_;
  }
  T value() && { return std::move(value()); }
  T& operator*() & noexcept { return *value_; }
  const T& operator*() const& noexcept { return *value_; }
  T operator*() && { return *std::move(value_); }
  T* operator->() noexcept { return &*value_; }
  const T* operator->() const noexcept { return &*value_; }

 private:
  std::optional<T> value_;
  Error error_;
};

/// Success (`return {};`) or an Error.
template <>
class [[nodiscard]] Result<void> {
 public:
  Result() noexcept = default;
  Result(Error error) noexcept : error_(std::move(error)) {}

  bool ok() const noexcept { return error_.details_ == nullptr; }
  explicit operator bool() const noexcept { return ok(); }
  /// Only for a failure.
  const Error& error() const noexcept { return error_; }
  /// Throws BadResultAccess on a failure.
  void value() const {
    if (!ok()) error_.raise();
  }

 private:
  Error error_;
};

/// What a call returns that has no value to give.
using Status = Result<void>;

}  // namespace snugfit
