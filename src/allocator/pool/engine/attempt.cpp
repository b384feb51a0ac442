#include "allocator/pool/engine/attempt.hpp"

#include "allocator/automatic_limit.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {

bool Engine::Attempt::finds_the_limit_higher() noexcept {
  if (std::exchange(has_followed_the_device_, true) || !follow_device(memory_.budget()))
    return false;
  engine_.waits_at_the_limit_ = 0;
  return true;
}

bool Engine::Attempt::look_everywhere() {
  if (std::exchange(depth_, Depth::kWhole) == Depth::kBounded) return true;
  if (std::exchange(has_polled_everything_, true) || !reclaimer_.may_give_back()) return false;
  reclaimer_.poll_everything();
  return reclaimer_.collect_released(Depth::kWhole).ok();
}

bool Engine::Attempt::is_hopeless() const noexcept {
  const LiveTotals live = engine_.shards_.totals();
  return live.bytes - live.sleeping_bytes + request_.new_bytes() > memory_.reach_bytes();
}

Engine::Attempt::Rung Engine::Attempt::prepare(const Waits& waits, std::span<const Range> gaps,
                                               const std::function<Status()>& last_step) {
  if (const Status queued = queue_waits(waits); !queued) {
    // A stream that has just been found capturing is left alone from now on.
    return queued.error().code() == ErrorCode::kCapturing ? Rung() : queued.error();
  }
  if (gaps.empty() && !last_step) return Served{};
  std::size_t missing = 0;
  for (const Range& gap : gaps) missing += gap.size();
  SNUGFIT_TRY(reclaimer_.take_left_pages(missing));
  Outcome grant = memory_.fill(gaps, arena_.group, may_release_spares(), last_step);
  const bool tries_again =
      is<Refused>(grant) && (!is_drivers_refusal(grant) || room_.note_refusal());
  return tries_again ? Rung() : std::move(grant);
}

Status Engine::Attempt::queue_waits(const Waits& waits) const {
  Timeline* const waiter = request_.timeline;
  bool waited = false;
  for (const PendingWork& work : waits) {
    if (work.timeline.get() == waiter || work.finished()) continue;
    Device& device = waiter->device();
    if (!std::exchange(waited, true)) {
      known_streams_of(device).fence_before_wait(device, waiter->native());
    }
    SNUGFIT_TRY(work.timeline->order_before(work.stamp, device, waiter->native()));
  }
  // If the handle is recycled before the free, this event is all that stands for those waits.
  if (waited && waiter->is_bare()) SNUGFIT_TRY(waiter->mark());
  return {};
}

}  // namespace snugfit::detail
