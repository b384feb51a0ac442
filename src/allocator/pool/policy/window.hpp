#pragma once

#include <optional>
#include <span>

#include "allocator/pool/policy/geometry.hpp"
#include "snugfit/bytes.hpp"

// Where a block goes when no single free block of its own stream fits it.
namespace snugfit::detail {

/// A free block or a gap. Pieces that lie end to end, and may all be used, make a run.
struct Piece {
  Range range;
  bool is_gap = false;  ///< Whole pages of addresses with no memory under them.
  bool starts_run = false;
};

struct Shape {
  std::size_t size = 0;
  std::size_t alignment = kMinAlignment;
  bool fills_its_run = false;  ///< But for what alignment skips.
};

/// A place for a block within one run.
struct Window {
  std::size_t first_piece = 0;  ///< The one that holds its first byte.
  Range block;
  std::size_t missing_bytes = 0;  ///< The pages of gaps that it touches.
};

/// The window that misses the least memory. Among those it takes the shortest run, which is best
/// fit, and then the lowest address.
std::optional<Window> best_window(std::span<const Piece> runs, const Shape& shape,
                                  const Geometry& geometry) noexcept;

}  // namespace snugfit::detail
