#pragma once

#include <cstddef>
#include <functional>

namespace snugfit::bench {

/// Long enough for the clock, which short traces reach by repeats.
inline constexpr std::size_t kRoundOperations = 100'000;
inline constexpr std::size_t kWarmingPasses = 3;

/// Runs a round for each line of standard input, which lets the caller interleave the contenders'
/// rounds. A round prints one line.
void serve_rounds(const std::function<void()>& round);

}  // namespace snugfit::bench
