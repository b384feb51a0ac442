#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "allocator/pool/policy/window.hpp"

// Where a block goes among the views that are mapped already.
namespace snugfit::detail {

/// Bytes of home addresses that a view shows at `at`.
struct Alias {
  Range range() const noexcept { return {at, at + home.size()}; }
  /// The part that shows `within`, which overlaps its home.
  Alias showing(Range within) const noexcept {
    const Range part{std::max(home.begin, within.begin), std::min(home.end, within.end)};
    return {view, at + (part.begin - home.begin), part, serial};
  }

  Address view = 0;  ///< The start of the view's slot.
  Address at = 0;
  Range home;
  std::uint64_t serial = 0;  ///< Of the stitch that mapped it. It rises along a view.
};

/// Free bytes that lie end to end in one view, no byte twice.
using Stretch = std::span<const Alias>;

inline Range range_of(Stretch stretch) noexcept {
  return {stretch.front().at, stretch.back().range().end};
}

/// The pieces of a block, in the view's order, or none. `free` is by address.
///
/// It takes the place that was mapped first, so a later stitch never changes the choice. A step
/// that starts from the same live blocks therefore gets the same addresses, and maps nothing.
std::vector<Alias> oldest_fit(std::span<const Alias> free, const Shape& shape);

/// For each view that has free bytes, the last stretch of them.
std::vector<Stretch> last_stretches(std::span<const Alias> free);

}  // namespace snugfit::detail
