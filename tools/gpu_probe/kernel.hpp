#pragma once

#include <cstdint>

// What the host and the probe's one kernel agree on.
namespace gpu_probe {

inline constexpr std::uint64_t kStripeBytes = 256;

struct Tally {
  unsigned long long wrong_words;
  unsigned long long early_starts;  ///< Launches that began while the one before still ran.
};

/// Pause, then write `word` all over some memory or count where it is missing.
struct Task {
  std::uint64_t pause_nanoseconds;
  /// Byte n is reached from the first address in even stripes, and from the second in odd ones.
  std::uint64_t even_address;
  std::uint64_t odd_address;
  std::uint64_t bytes;
  std::uint32_t word;
  bool writes;
  Tally* tally;
};

}  // namespace gpu_probe
