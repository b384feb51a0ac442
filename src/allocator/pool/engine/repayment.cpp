#include "allocator/pool/engine/repayment.hpp"

#include "allocator/automatic_limit.hpp"

namespace snugfit::detail {

void Repayment::note_growth() noexcept {
  const std::size_t owed = owed_bytes(memory_.budget());
  if (owed == 0) return;
  came_back_from_ = std::min(came_back_from_, fewest_since_repaying_.value_or(SIZE_MAX));
  fewest_since_repaying_.reset();
  set_floor(
      minus(std::min(memory_.held_bytes() + memory_.sleeping_bytes(), came_back_from_) + 1, owed));
}

Status Repayment::note_fall() {
  const std::size_t live = shards_.totals().bytes;
  if (live >= floor_bytes_) {
    set_floor(floor_bytes_);
    return {};
  }
  const std::size_t held = memory_.held_bytes();
  const std::size_t owed = owed_bytes(memory_.budget());
  const Result<Waits> unfinished = owed > 0 ? reclaimer_.give_back(owed, Depth::kBounded) : Waits();
  if (memory_.held_bytes() < held) follow_device(memory_.budget());
  if (memory_.held_bytes() < held || fewest_since_repaying_)
    fewest_since_repaying_ = std::min(live, fewest_since_repaying_.value_or(live));
  if (!unfinished) return unfinished.error();
  // Behind queued work the next free tries again. Otherwise only a new depth is of interest.
  if (unfinished->empty()) set_floor(owed > 0 || fewest_since_repaying_ ? live : 0);
  return {};
}

}  // namespace snugfit::detail
