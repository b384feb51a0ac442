#pragma once

#include <cstdint>

#include "snugfit/error.hpp"

// Add support/failing_heap.cpp to a program of its own, since it replaces operator new.
namespace snugfit::test {

/// This thread's calls of operator new, and the one of them that is to fail.
inline thread_local std::uint64_t heap_calls = 0;
inline thread_local std::uint64_t failing_heap_call = 0;
/// Every call after the failing one fails too.
inline thread_local bool heap_stays_exhausted = false;

/// Runs `call` until it works. The heap fails once at most, so that is twice at most.
template <typename Call>
auto despite_the_heap(Call call) {
  auto result = call();
  if (result || result.error().code() != ErrorCode::kHostMemoryExhausted) return result;
  return call();
}

}  // namespace snugfit::test
