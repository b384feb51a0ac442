#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "../vocabulary.hpp"
#include "snugfit/trace.hpp"

namespace snugfit::python {

using BytesByKind = std::array<std::size_t, kKindCount>;

inline std::size_t kind_of(const Trace& trace, std::uint32_t block) noexcept {
  return static_cast<std::size_t>(kind_named(trace.kind(block)));
}

bool has_kinds(const Trace& trace) noexcept;

/// The live bytes by kind at the fullest moment of each run of this many events.
std::vector<BytesByKind> kinds_over_time(const Trace& trace, std::size_t events_per_column);

/// The peak if blocks of these kinds took nothing. A failed `request` counts as if it were met.
std::size_t peak_without(const Trace& trace, const std::vector<Kind>& kinds,
                         std::optional<std::size_t> request);

/// The parameters that lay outside the allocator at the peak.
std::size_t mapped_bytes(const Trace& trace) noexcept;

/// The blocks of one stack, tag and kind.
struct Holding {
  std::uint32_t stack = 0;
  std::uint32_t tag = 0;
  std::size_t kind = 0;
  std::size_t bytes = 0;
};

std::vector<Holding> holdings_at_peak(const Trace& trace);

}  // namespace snugfit::python
