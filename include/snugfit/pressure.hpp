#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "snugfit/error.hpp"
#include "snugfit/tag.hpp"

namespace snugfit {

/// What a cache is told of a request that is about to fail. It is valid only during the call.
struct Pressure {
  /// The name of the allocator that has the request, NUL-terminated. Empty for
  /// Device::relieve_pressure.
  std::string_view allocator;
  /// That is the allocator that the callback was subscribed to, and not a neighbour.
  bool is_own = false;
  Tag tag{};  ///< The request's.
  std::size_t requested_bytes = 0;
  /// The part of the request that the allocator cannot find. Never 0.
  std::size_t shortfall_bytes = 0;
  /// Freeing less than this cannot be enough. It is lower where an entry may lie beside a hole.
  std::size_t least_bytes = 0;
  /// What this callback has freed for the request so far.
  std::size_t freed_bytes = 0;
};

/// Runs on the requesting thread, under no lock. It may free, shrink and trim.
using CacheCallback = std::function<void(const Pressure&)>;

/// Hears the kOutOfMemory that a call is about to return, on that call's thread and under no lock.
using FailureObserver = std::function<void(const Error&)>;

}  // namespace snugfit
