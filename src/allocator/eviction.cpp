#include "allocator/eviction.hpp"

#include <unordered_set>

#include "allocator/automatic_limit.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

// Other threads' requests can hide what a callback has freed. It gets the benefit of the doubt this
// many times in a row.
constexpr int kMostDoubts = 4;

}  // namespace

std::size_t room_of(const Allocator& allocator, bool asks_driver) noexcept {
  const Budget& budget = *allocator.budget();
  Device& device = *allocator.device();
  const std::size_t room =
      minus(cap_to_device_size(device, budget.limit_bytes()), budget.used_bytes());
  if (!asks_driver || room == 0) return room;
  const Result<std::size_t> free = catching([&] { return device.free_bytes(); });
  return free ? std::min(room, *free) : room;
}

bool could_help(const Offer& offer, const Demand& demand) noexcept {
  const Budget* const own = offer.owner->budget().get();
  return demand.spent_budget == nullptr || own == nullptr || own == demand.spent_budget;
}

std::size_t new_memory_for(const Allocator& allocator, IdleBytes idle) noexcept {
  const Budget& budget = *allocator.budget();
  // An automatic limit has then asked the driver. What is owed of its reserve is repaid first.
  follow_device(budget);
  const std::size_t owed = owed_bytes(budget);
  const std::size_t room = owed > 0 ? 0 : room_of(allocator, AutomaticLimit::of(budget) == nullptr);
  return minus(room + idle.finished + idle.pending, overdraft(budget) + owed);
}

std::size_t shortfall_of(const Allocator& allocator, const Urgency& urgency, const Refused& refused,
                         std::size_t idle_bytes) noexcept {
  const std::size_t room = round_down(room_of(allocator, refused.by_driver), urgency.page_bytes);
  return minus(urgency.bytes + overdraft(*allocator.budget()),
               refused.bytes_at_hand + room + idle_bytes);
}

Eviction::Eviction(const Offer& requester, const Urgency& urgency, const Demand& demand,
                   const Refused& refused, std::function<const Refused*()> retry)
    : requester_(requester),
      urgency_(urgency),
      demand_(demand),
      refused_(refused),
      retry_(std::move(retry)),
      listeners_(*pressure_listeners_of(*requester.owner->device())) {
  demand_.precedes_eviction = true;
}

void Eviction::run() {
  listeners_.caches.visit_at_length([&](const Cache& cache, const std::atomic<bool>& is_cancelled) {
    if (!is_worth_asking(cache)) return false;
    if (!shortfall_) {
      // A guard holds freed blocks back, and to its allocator they are live.
      const std::size_t live = requester_.usage().live_bytes;
      collect_freed_memory(0);
      if (requester_.usage().live_bytes < live && !try_again()) return true;
      shortfall_ = measure();
    }
    return shortfall_->is_on_its_way || !ask(cache, is_cancelled);
  });
}

bool Eviction::try_again() {
  const Refused* const refused = retry_();
  if (refused == nullptr) return false;
  refused_ = *refused;
  shortfall_ = measure();
  return true;
}

bool Eviction::ask(const Cache& cache, const std::atomic<bool>& is_cancelled) {
  const auto taken_bytes = [](const Usage& usage) {
    return usage.live_bytes + usage.padding_bytes;
  };
  std::size_t freed_bytes = 0;
  std::size_t untried_bytes = 0;
  for (int doubts = 0;;) {
    const Shortfall asked = *shortfall_;
    const Usage before = usage_of(cache);
    cache.ask({.allocator = requester_.owner->name(),
               .is_own = cache.owner_id == requester_.owner_id,
               .tag = Tag::from_id(urgency_.tag),
               .requested_bytes = urgency_.bytes,
               .shortfall_bytes = asked.bytes,
               .least_bytes = asked.least_bytes,
               .freed_bytes = freed_bytes});
    collect_freed_memory(asked.bytes + urgency_.page_bytes);
    const Usage after = usage_of(cache);
    std::size_t freed = minus(taken_bytes(before), taken_bytes(after));
    shortfall_ = measure();
    // Releasing a graph frees no block, and shows only in the shortfall.
    const bool may_have_helped =
        freed > 0 || after.frees != before.frees || *shortfall_ != asked || asked.is_unknown;
    // Only the device's callbacks free what no allocator counts.
    if (cache.owner_id != 0 && !may_have_helped) return untried_bytes == 0 || try_again();

    if (freed == 0) freed = minus(asked.bytes, shortfall_->bytes);
    freed_bytes += freed;
    untried_bytes += freed;
    doubts = freed > 0 ? 0 : after.frees > before.frees ? doubts + 1 : kMostDoubts;
    const bool is_done = doubts == kMostDoubts || is_cancelled ||
                         (asked.is_unknown && freed_bytes >= urgency_.bytes);
    // An attempt that fails reads all the free blocks, so it is not made after each small entry.
    const bool may_fit = doubts > 0 || untried_bytes >= asked.bytes || shortfall_->is_unknown ||
                         shortfall_->is_on_its_way;
    if (!is_done && !may_fit) continue;
    if (!try_again() || shortfall_->is_on_its_way) return false;
    if (is_done) return true;
    untried_bytes = 0;
  }
}

bool Eviction::is_worth_asking(const Cache& cache) {
  if (cache.owner_id == 0) {
    // It has not said whose blocks it holds, so it is taken to hold those of most of the bytes.
    std::size_t elsewhere = 0;
    listeners_.offers.visit([&](const Offer& offer) {
      if (!could_help(offer, demand_)) elsewhere += offer.usage().live_bytes;
      return false;
    });
    return elsewhere == 0 || usage_of(cache).live_bytes >= elsewhere;
  }
  // An announced graph keeps whatever is freed during its capture.
  if (requester_.owner->device()->active_captures() > 0 || is_all_idle(cache)) return false;
  if (!could_caches_cover_it_) could_caches_cover_it_ = could_caches_cover_it();
  return *could_caches_cover_it_;
}

/// An allocator with no live block may still keep memory for a graph.
bool Eviction::is_all_idle(const Cache& cache) {
  const Usage usage = usage_of(cache);
  if (usage.live_blocks > 0) return false;
  std::size_t idle_bytes = 0;
  listeners_.offers.visit([&](const Offer& offer) {
    if (offer.owner_id != cache.owner_id || usage.held_bytes == 0) return false;
    const IdleBytes idle = offer.idle(usage.held_bytes);
    idle_bytes += idle.finished + idle.pending;
    return false;
  });
  return idle_bytes >= usage.held_bytes;
}

/// Whether it would fit if all the allocators that have a cache were empty.
bool Eviction::could_caches_cover_it() {
  std::unordered_set<std::uint64_t> owners;
  listeners_.caches.visit([&](const Cache& each) {
    owners.insert(each.owner_id);
    return false;
  });
  if (owners.contains(0)) return true;
  std::size_t bytes =
      usage_where([&](const Offer& offer) { return owners.contains(offer.owner_id); }).held_bytes;
  if (!owners.contains(requester_.owner_id)) {
    const IdleBytes idle = requester_.idle(urgency_.bytes);
    bytes += idle.finished + idle.pending;
  }
  return shortfall_of(*requester_.owner, urgency_, refused_, bytes) == 0;
}

/// What a cache frees goes to its own allocator first, which may not be the requester.
void Eviction::collect_freed_memory(std::size_t bytes) {
  demand_.bytes = bytes;
  listeners_.offers.visit([&](const Offer& offer) {
    if (offer.owner_id != requester_.owner_id && could_help(offer, demand_))
      offer.give_back(demand_);
    return false;
  });
}

Eviction::Shortfall Eviction::measure() {
  const IdleBytes idle = requester_.idle(urgency_.bytes);
  const bool may_block = urgency_.may_block;
  const std::size_t usable = idle.finished + (may_block ? idle.pending : 0);
  const std::size_t bytes = shortfall_of(*requester_.owner, urgency_, refused_, usable);
  std::size_t pending = may_block ? 0 : idle.pending;
  listeners_.offers.visit([&](const Offer& offer) {
    if (!may_block && offer.owner_id != requester_.owner_id && could_help(offer, demand_))
      pending += offer.idle(bytes).pending;
    return false;
  });
  const Usage own = requester_.usage();
  const std::size_t in_holes = minus(own.held_bytes, own.live_bytes + usable);
  return {
      .bytes = bytes != 0 ? bytes : std::max<std::size_t>(urgency_.bytes, 1),
      .least_bytes = minus(bytes, in_holes),
      .is_on_its_way = !may_block && (refused_.fits_in_place || (pending > 0 && bytes <= pending)),
      .is_unknown = bytes == 0 || idle.is_frozen};
}

Usage Eviction::usage_where(const std::function<bool(const Offer&)>& counts) {
  Usage sum;
  listeners_.offers.visit([&](const Offer& offer) {
    if (!could_help(offer, demand_) || !counts(offer)) return false;
    const Usage each = offer.usage();
    sum = {sum.live_blocks + each.live_blocks, sum.live_bytes + each.live_bytes,
           sum.held_bytes + each.held_bytes, sum.frees + each.frees,
           sum.padding_bytes + each.padding_bytes};
    return false;
  });
  return sum;
}

Usage Eviction::usage_of(const Cache& cache) {
  return usage_where(
      [&](const Offer& offer) { return cache.owner_id == 0 || offer.owner_id == cache.owner_id; });
}

}  // namespace snugfit::detail
