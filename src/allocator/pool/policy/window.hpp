#pragma once

#include <numeric>
#include <optional>
#include <span>
#include <tuple>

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
};

/// A place for a block within one run.
struct Window {
  std::size_t first_piece = 0;  ///< The one that holds its first byte.
  Range block;
  std::size_t missing_bytes = 0;  ///< The pages of gaps that it touches.
};

class WindowSearch {
 public:
  WindowSearch(std::span<const Piece> pieces, const Shape& shape, const Geometry& geometry)
      : pieces_(pieces), shape_(shape), geometry_(geometry) {}

  std::optional<Window> best() noexcept {
    for (first_ = 0; first_ < pieces_.size(); first_ = end_) {
      end_ = first_ + 1;
      while (end_ < pieces_.size() && !pieces_[end_].starts_run) ++end_;
      run_ = {pieces_[first_].range.begin, pieces_[end_ - 1].range.end};
      slide([&](const Piece& piece) { return align_up(piece.range.begin, shape_.alignment); });
      // A block that ends where memory ends may need fewer new pages than one that starts there.
      if (best_ && best_->missing_bytes == 0) continue;
      slide([&](const Piece& piece) {
        const bool fits = !piece.is_gap && piece.range.end >= shape_.size;
        return fits ? round_down(piece.range.end - shape_.size, shape_.alignment) : 0;
      });
      if (alignment_cuts_across_pages()) slide([&](const Piece& in) { return aligned_page(in); });
    }
    return best_;
  }

 private:
  /// Tries one start for each piece of the run. Starts only rise, so the gaps are a running sum.
  template <typename StartFor>
  void slide(StartFor start_for) noexcept {
    std::size_t first = first_;
    std::size_t last = first_;
    std::size_t gaps = gap_bytes(first);
    for (std::size_t index = first_; index < end_; ++index) {
      const Address start = start_for(pieces_[index]);
      const Range block{start, start + shape_.size};
      if (block.begin < run_.begin || block.end > run_.end) continue;
      while (pieces_[last].range.end < block.end) gaps += gap_bytes(++last);
      while (pieces_[first].range.end <= block.begin) gaps -= gap_bytes(first++);
      std::size_t missing = gaps;
      if (pieces_[first].is_gap) {
        missing -= geometry_.page_floor(block.begin) - pieces_[first].range.begin;
      }
      if (pieces_[last].is_gap)
        missing -= pieces_[last].range.end - geometry_.page_ceiling(block.end);
      const Score score{missing, run_.size(), block.begin};
      if (best_ && score >= best_score_) continue;
      best_ = {first, block, missing};
      best_score_ = score;
    }
  }

  std::size_t gap_bytes(std::size_t index) const noexcept {
    return pieces_[index].is_gap ? pieces_[index].range.size() : 0;
  }

  bool alignment_cuts_across_pages() const noexcept {
    return geometry_.page_bytes % shape_.alignment != 0 &&
           shape_.alignment % geometry_.page_bytes != 0;
  }

  /// The first aligned address may lie within a page, and cost the block one more. Gives 0 if no
  /// page of the piece is aligned.
  Address aligned_page(const Piece& piece) const noexcept {
    std::size_t tries = geometry_.page_bytes / std::gcd(geometry_.page_bytes, shape_.alignment);
    for (Address at = align_up(piece.range.begin, shape_.alignment);
         at < piece.range.end && tries > 0; at += shape_.alignment, --tries) {
      if (geometry_.page_floor(at) == at) return at;
    }
    return 0;
  }

  using Score = std::tuple<std::size_t, std::size_t, Address>;

  const std::span<const Piece> pieces_;
  const Shape& shape_;
  const Geometry& geometry_;
  // The run at hand.
  std::size_t first_ = 0;
  std::size_t end_ = 0;
  Range run_;
  std::optional<Window> best_;
  Score best_score_;
};

/// The window that misses the least memory. Among those it takes the shortest run, which is best
/// fit, and then the lowest address.
inline std::optional<Window> best_window(std::span<const Piece> runs, const Shape& shape,
                                         const Geometry& geometry) noexcept {
  return WindowSearch(runs, shape, geometry).best();
}

}  // namespace snugfit::detail
