#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "allocator/pool/policy/views.hpp"

// Which handles a stitch maps again.
namespace snugfit::detail {

/// Whether a handle was idle at each of the last 32 stitches, the newest in the highest bit.
class IdleHistory {
 public:
  /// At the stitches that it was not told of, it was in use.
  std::uint32_t note_idle(std::uint64_t serial) noexcept {
    constexpr std::uint32_t kNewest = std::uint32_t{1} << 31;
    const std::uint32_t missed = static_cast<std::uint32_t>(serial) - serial_;
    bits_ = (missed < 32 ? bits_ >> missed : 0) | kNewest;
    serial_ += missed;
    return bits_;
  }

 private:
  std::uint32_t serial_ = 0;
  std::uint32_t bits_ = 0;
};

/// A handle, and a run of free bytes that touches it.
struct FreeHandle {
  bool is_idle() const noexcept { return run.begin <= handle.begin && handle.end <= run.end; }

  Range handle;
  Range run;
  std::uint32_t history = 0;
  bool needs_a_wait = false;
};

/// The handles to map, in order, so that `bytes` of free memory follow `tail`, or lie anywhere if
/// that is empty. None if there are too few.
std::vector<Range> handles_to_stitch(std::span<const FreeHandle> free, std::size_t bytes,
                                     Stretch tail);

/// The aliases that show `handles` from `start.at` on, in its view and with its serial.
std::vector<Alias> aliases_of(std::span<const Range> handles, Alias start);

}  // namespace snugfit::detail
