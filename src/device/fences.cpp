#include "device/fences.hpp"

#include <algorithm>
#include <atomic>

namespace snugfit::detail {

std::uint64_t Fences::next_age() noexcept {
  static constinit std::atomic<std::uint64_t> last{0};
  return ++last;
}

Fences::Fence* Fences::covering(Stamp stamp) noexcept {
  const auto found = std::partition_point(fences_.begin(), fences_.end(),
                                          [&](const Fence& fence) { return fence.covers < stamp; });
  return found == fences_.end() ? nullptr : &*found;
}

/// A fence covers all earlier stamps, so a few queries find the last that is done.
Stamp Fences::poll() {
  const auto is_done = [&](const Fence& fence) {
    const Result<bool> done = device_.event_done(fence.event.native());
    return done && *done;
  };
  if (fences_.empty() || !is_done(fences_.front())) return 0;
  return std::prev(std::partition_point(fences_.begin() + 1, fences_.end(), is_done))->covers;
}

void Fences::drop_through(Stamp finished) noexcept {
  std::erase_if(fences_, [&](const Fence& fence) { return fence.covers <= finished; });
}

void Fences::thin() noexcept {
  std::size_t kept = 0;
  for (std::size_t index = 0; index < fences_.size(); ++index) {
    const bool spare = (fences_.size() - index) % 2 == 0 && !fences_[index].precedes_a_wait;
    if (!spare && kept++ != index) std::swap(fences_[kept - 1], fences_[index]);
  }
  fences_.erase(fences_.begin() + static_cast<std::ptrdiff_t>(kept), fences_.end());
  crowded_at_ = std::max(kFewestThatCrowd, 2 * kept);
}

}  // namespace snugfit::detail
