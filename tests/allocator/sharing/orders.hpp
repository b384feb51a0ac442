// What the tests of sharing and their other process have in common.
#pragma once

#include <array>
#include <cstring>
#include <string>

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

/// Each 4 KiB bears its offset, so a piece in the wrong place shows.
inline std::string pattern(std::uint64_t seed, std::size_t bytes) {
  std::string text(bytes, static_cast<char>(seed));
  for (std::size_t at = sizeof at; at + sizeof at <= bytes; at += 4096)
    std::memcpy(&text[at], &at, sizeof at);
  return text;
}

inline void write_pattern(Device& device, void* block, std::size_t bytes, std::uint64_t seed) {
  must(device.copy(block, pattern(seed, bytes).data(), bytes, CopyKind::kHostToDevice, {}));
}

inline bool has_pattern(Device& device, const void* block, std::size_t bytes, std::uint64_t seed) {
  std::string found(bytes, '\0');
  must(device.copy(found.data(), block, bytes, CopyKind::kDeviceToHost, {}));
  return found == pattern(seed, bytes);
}

}  // namespace snugfit::test
