#pragma once

#include <chrono>
#include <thread>

#include "snugfit/result.hpp"

namespace snugfit::detail {

template <typename T>
bool is_out_of_memory(const Result<T>& result) noexcept {
  return !result && result.error().code() == ErrorCode::kOutOfMemory;
}

inline Status check_retry_time(std::chrono::milliseconds retry_time) noexcept {
  if (retry_time.count() >= 0) return {};
  return Error(ErrorCode::kInvalidArgument, "retry_time cannot be negative");
}

/// Repeats `attempt` while it is out of memory, for up to `patience`. Memory can come back from
/// a stream, another allocator or another process, none of which signals, so this polls: at
/// growing intervals, and at once when the cheap `progress()` changes.
template <typename Attempt, typename Progress>
auto retry_for(std::chrono::milliseconds patience, Attempt attempt, Progress progress) {
  using std::chrono::milliseconds;
  const auto start = std::chrono::steady_clock::now();
  const auto expired = [&] {
    return std::chrono::duration_cast<milliseconds>(std::chrono::steady_clock::now() - start) >=
           patience;
  };
  for (int interval = 1;; interval = interval < 128 ? 2 * interval : interval) {
    const auto before = progress();
    auto result = attempt();
    if (!is_out_of_memory(result) || expired()) return result;
    for (int slept = 0; slept < interval && progress() == before && !expired(); ++slept) {
      std::this_thread::sleep_for(milliseconds(1));
    }
  }
}

}  // namespace snugfit::detail
