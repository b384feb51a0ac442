#pragma once

#include <atomic>
#include <cstdint>

namespace snugfit::detail {

/// Unlike std::thread::id, never given to a later thread. Never 0. Each shared library counts for
/// itself, so the extension must not compare its numbers with ours.
inline std::uint64_t this_thread_number() noexcept {
  static constinit std::atomic<std::uint64_t> last{0};
  static constinit thread_local std::uint64_t number = 0;
  if (number == 0) number = ++last;
  return number;
}

}  // namespace snugfit::detail
