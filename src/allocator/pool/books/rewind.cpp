// With several streams, where a block goes depends on which lane has what, so each round of a job
// would drift to a new layout, and need new memory or new views. Between rounds the books are
// therefore wound back to one state, and the next round repeats the last.
#include "allocator/pool/books/books.hpp"

namespace snugfit::detail {
namespace {

// A shorter round soon has a block in each lane that needs one, and is better left its warm path.
constexpr std::uint64_t kFewestCallsThatDrift = 512;
constexpr std::size_t kReadsPerCallOfRound = 16;
constexpr std::size_t kFreeReads = 256;

}  // namespace

bool Books::has_several_takers() const noexcept {
  return std::ranges::any_of(plain_arenas(), [](const std::unique_ptr<Arena>& arena) {
    return arena && arena->id().kind <= ArenaKind::kLarge && arena->is_paged() &&
           arena->has_several_takers();
  });
}

void Books::note_the_limit() noexcept {
  round_.met_the_limit = true;
  // The job may have come to keep more than it did. Each search for its trough is given twice as
  // long as the last, so one comes to span a whole round.
  const std::uint64_t since = live_.calls() - trough_.calls_before;
  if (since < trough_.patience || !has_several_takers()) return;
  trough_ = {live_.calls(), 2 * since};
  trough_bytes_ = live_.bytes();
}

void Books::reach_trough() noexcept {
  const bool is_lower = live_.bytes() < std::exchange(trough_bytes_, live_.bytes());
  trough_.calls_before = live_.calls();
  if (is_lower && live_.bytes() > 0) return;

  const Round ended = std::exchange(round_, {live_.calls()});
  const std::uint64_t calls = live_.calls() - ended.calls_before;
  const bool was_full = live_.bytes() == 0 && trough_.patience > 0;
  if (live_.bytes() == 0) trough_.patience = 0;
  const bool may_drift = was_full || ended.met_the_limit ||
                         (ended.met_unfinished_work && calls >= kFewestCallsThatDrift);
  if (!may_drift || !has_several_takers()) return;
  // A rewind reads all the free blocks, which the round must have paid for.
  std::size_t cost = 0;
  for (const std::unique_ptr<Arena>& arena : plain_arenas()) {
    cost += arena ? arena->cost_of_whole_search() : 0;
  }
  if (cost > kReadsPerCallOfRound * calls + kFreeReads) return;
  is_due_to_rewind_ = true;
  forget_routes();
}

void Books::rewind() {
  if (!std::exchange(is_due_to_rewind_, false)) return;
  for (const ArenaKind kind : {ArenaKind::kSmall, ArenaKind::kLarge})
    arena({.kind = kind}).rewind();
  search_debt_ = search_credit();
}

void Books::reveal_memory() {
  for (const std::unique_ptr<Arena>& arena : plain_arenas()) {
    if (arena) arena->reveal_memory();
  }
}

void Arena::rewind() {
  // Parked memory stays, or the release policy would never see it go unused.
  for (Lane& lane : stocked_) move_finished(lane, ready_);
  settle(Depth::kWhole);
  leads_ = {};
  std::size_t ready_bytes = 0;
  nodes_.any_from(ready_.set, 0, [&](NodeId id) {
    ready_bytes += nodes_[id].size;
    return false;
  });
  if (ready_bytes + hidden_bytes_ < backed_bytes_) return;
  only_lane_in_use_ = nullptr;
  uses_several_lanes_ = false;
  // With the top as the only gap, a request that needs more than is hidden needs just the rest.
  if (top_ == kNoNode || gaps_.set.count > 1 || spans_.size() > 1 || ready_.set.count == 0) return;
  const NodeId all = nodes_[top_].before;
  hidden_bytes_ += nodes_[all].size;
  nodes_.take(ready_.set, all);
  give(gaps_, all, 0);
}

void Arena::reveal_memory() {
  if (hidden_bytes_ == 0) return;
  end_as_free(*claim_top(hidden_bytes_));
}

}  // namespace snugfit::detail
