#include "device/fences.hpp"

#include <algorithm>
#include <atomic>
#include <optional>

namespace snugfit::detail {
namespace {

std::atomic<std::uint64_t> last_fence_age{0};

struct OwnedEvent {
  explicit OwnedEvent(Device& owner) : device(owner) {}
  OwnedEvent(const OwnedEvent&) = delete;
  OwnedEvent& operator=(const OwnedEvent&) = delete;
  ~OwnedEvent() {
    if (native) device.release_event(*native);
  }

  Device& device;
  std::optional<NativeEvent> native;
};

}  // namespace

Status Fences::add(Stamp covers, const std::function<Result<NativeEvent>()>& record) {
  const auto owned = std::make_shared<OwnedEvent>(device_);
  if (fences_.size() == fences_.capacity()) fences_.reserve(2 * fences_.size() + 1);
  const Result<NativeEvent> native = record();
  if (!native) return native.error();
  fences_.push_back({covers, ++last_fence_age, Event(owned, &owned->native.emplace(*native))});
  return {};
}

const Fences::Fence* Fences::covering(Stamp stamp) const noexcept {
  const auto found = std::partition_point(fences_.begin(), fences_.end(),
                                          [&](const Fence& fence) { return fence.covers < stamp; });
  return found == fences_.end() ? nullptr : &*found;
}

Stamp Fences::poll() {
  Stamp finished = 0;
  for (const Fence& fence : fences_) {
    const Result<bool> done = device_.event_done(*fence.event);
    if (!done || !*done) break;
    finished = fence.covers;
  }
  return finished;
}

void Fences::drop_through(Stamp finished) noexcept {
  std::erase_if(fences_, [&](const Fence& fence) { return fence.covers <= finished; });
}

void Fences::thin() noexcept {
  std::size_t kept = 0;
  for (std::size_t index = 0; index < fences_.size(); ++index) {
    const bool spare = (fences_.size() - index) % 2 == 0 && !fences_[index].precedes_a_wait;
    if (!spare) std::swap(fences_[kept++], fences_[index]);
  }
  fences_.resize(kept);
  crowded_at_ = std::max(kFewestThatCrowd, 2 * kept);
}

}  // namespace snugfit::detail
