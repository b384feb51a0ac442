#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "placement/node.hpp"

namespace snugfit::detail {

/// The heads of free lists by size, 32 to each power of two, with a two-level bitmap that finds
/// the next list that is not empty in constant time.
class Bins {
 public:
  /// Follows every size class, so that what is filed here is chosen last.
  static constexpr unsigned kLast = 40 * 32;
  static constexpr unsigned kNone = kLast + 1;

  /// For sizes from 2^8 to just under 2^48. A double's exponent and top five mantissa bits are
  /// exactly the two levels.
  static unsigned of(std::uint64_t size) noexcept {
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(std::int64_t(size)));
    return static_cast<unsigned>(bits >> 47) - ((1023 + 8) << 5);
  }

  NodeId head(unsigned bin) const noexcept { return heads_[bin]; }
  void replace_head(unsigned bin, NodeId node) noexcept { heads_[bin] = node; }

  void fill(unsigned bin, NodeId node) noexcept {
    heads_[bin] = node;
    words_[bin / 64] |= std::uint64_t{1} << bin % 64;
    summary_ |= std::uint64_t{1} << bin / 64;
  }

  void empty(unsigned bin) noexcept {
    heads_[bin] = kNoNode;
    const std::uint64_t word = words_[bin / 64] ^= std::uint64_t{1} << bin % 64;
    summary_ ^= std::uint64_t{word == 0} << bin / 64;
  }

  /// The first bin from `bin` on that has a node, or kNone.
  unsigned next_from(unsigned bin) const noexcept {
    if (const std::uint64_t here = words_[bin / 64] >> bin % 64; here != 0) {
      return bin + lowest_bit(here);
    }
    const std::uint64_t later = summary_ & ~std::uint64_t{1} << bin / 64;
    if (later == 0) return kNone;
    return lowest_bit(later) * 64 + lowest_bit(words_[lowest_bit(later)]);
  }

  /// The last bin before `bin` that has a node, or kNone.
  unsigned last_before(unsigned bin) const noexcept {
    const auto below = [](unsigned bit) { return (std::uint64_t{1} << bit) - 1; };
    if (const std::uint64_t here = words_[bin / 64] & below(bin % 64); here != 0) {
      return bin / 64 * 64 + highest_bit(here);
    }
    const std::uint64_t earlier = summary_ & below(bin / 64);
    if (earlier == 0) return kNone;
    return highest_bit(earlier) * 64 + highest_bit(words_[highest_bit(earlier)]);
  }

 private:
  static unsigned highest_bit(std::uint64_t word) noexcept {
    return 63 - static_cast<unsigned>(__builtin_clzll(word));
  }
  static unsigned lowest_bit(std::uint64_t word) noexcept {
    return static_cast<unsigned>(__builtin_ctzll(word));
  }

  std::uint64_t summary_ = 0;
  std::array<std::uint64_t, kNone / 64 + 1> words_{};
  std::array<NodeId, kNone + 1> heads_{};
};

}  // namespace snugfit::detail
