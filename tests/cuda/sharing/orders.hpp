// What the tests of sharing and their other process have in common.
#pragma once

#include <array>
#include <numeric>
#include <vector>

#include "snugfit/device.hpp"
#include "support/must.hpp"

namespace snugfit::test {

/// An order to the other process, and then its answer.
struct Order {
  enum class Kind {
    kImport,     ///< The handle in `text`, with `note`.
    kWrite,      ///< The pattern `number`, to the newest import.
    kCompare,    ///< That with the pattern `number`.
    kClose,      ///< It.
    kOpenPool,   ///< With the options in `text`.
    kExport,     ///< A new block of `number` bytes and pattern 1. The handle is in `text`.
    kFree,       ///< The newest of those.
    kHeldBytes,  ///< In `number`, after a trim.
    kFork,       ///< A child that lives until the test hangs up.
  };

  Kind kind;
  std::uint64_t number = 0;
  std::array<char, 512> text{};
  std::array<char, 32> note{};
  bool has_failed = false;  ///< Then `number` is the code, and `text` the message.
};

/// No two words are alike, so a piece in the wrong place shows.
inline std::vector<std::uint64_t> pattern(std::uint64_t seed, std::size_t bytes) {
  std::vector<std::uint64_t> words(bytes / sizeof(std::uint64_t) + 1);
  std::iota(words.begin(), words.end(), seed << 40 | seed);
  return words;
}

inline void write_pattern(Device& device, void* block, std::size_t bytes, std::uint64_t seed) {
  must(device.copy(block, pattern(seed, bytes).data(), bytes, CopyKind::kHostToDevice, {}));
}

inline bool has_pattern(Device& device, const void* block, std::size_t bytes, std::uint64_t seed) {
  const std::vector<std::uint64_t> expected = pattern(seed, bytes);
  std::vector<std::uint64_t> found(expected.size());
  found.back() = expected.back();
  must(device.copy(found.data(), block, bytes, CopyKind::kDeviceToHost, {}));
  return found == expected;
}

}  // namespace snugfit::test
