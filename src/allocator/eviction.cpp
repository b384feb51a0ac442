#include "allocator/eviction.hpp"

#include "allocator/automatic_limit.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

// Other threads' requests can hide what a callback has freed. It gets the benefit of the doubt this
// many times in a row.
constexpr int kMostDoubts = 4;

/// What `allocator` could still take under its limit. With `asks_driver`, no more than is free.
std::size_t room_of(const Allocator& allocator, bool asks_driver) noexcept {
  const Budget& budget = *allocator.budget();
  Device& device = *allocator.device();
  const std::size_t room = minus(reach_on(device, budget.limit_bytes()), budget.used_bytes());
  if (!asks_driver || room == 0) return room;
  const Result<std::size_t> free = catching([&] { return device.free_bytes(); });
  return free ? std::min(room, *free) : room;
}

}  // namespace

bool could_help(const Offer& offer, const Demand& demand) noexcept {
  const Budget* const own = offer.owner->budget().get();
  return demand.spent_budget == nullptr || own == nullptr || own == demand.spent_budget;
}

std::size_t new_memory_for(const Allocator& allocator, IdleBytes idle) noexcept {
  const Budget& budget = *allocator.budget();
  // An automatic limit has then asked the driver. What is owed of its reserve is repaid first.
  follow_device(budget);
  const std::size_t owed = owed_bytes(budget);
  const std::size_t room = owed > 0 ? 0 : room_of(allocator, budget.automatic() == nullptr);
  return minus(room + idle.finished + idle.pending, overdraft(budget) + owed);
}

std::size_t shortfall_of(const Allocator& allocator, const Urgency& urgency, const Refused& refused,
                         std::size_t idle_bytes) noexcept {
  const std::size_t room = round_down(room_of(allocator, refused.by_driver), urgency.page_bytes);
  return minus(urgency.bytes + overdraft(*allocator.budget()),
               refused.bytes_at_hand + room + idle_bytes);
}

Eviction::Eviction(const Offer& asker, const Urgency& urgency, const Demand& demand,
                   const Refused& refused, std::function<const Refused*()> retry)
    : asker_(asker),
      urgency_(urgency),
      demand_(demand),
      refused_(refused),
      retry_(std::move(retry)),
      listeners_(*asker.owner->device()->pressure_listeners()) {
  demand_.precedes_eviction = true;
}

void Eviction::run() {
  listeners_.caches.visit([&](const Cache& cache) {
    if (refused_.for_addresses || !is_worth_asking(cache)) return false;
    if (!std::exchange(has_collected_, true)) {
      // A guard holds freed blocks back, and to its allocator they are live.
      const std::size_t live = asker_.usage().live_bytes;
      collect_freed_memory(0);
      if (asker_.usage().live_bytes < live && !try_again()) return true;
    }
    return !ask(cache);
  });
}

bool Eviction::try_again() {
  const Refused* const refused = retry_();
  if (refused != nullptr) refused_ = *refused;
  return refused != nullptr;
}

bool Eviction::ask(const Cache& cache) {
  Shortfall shortfall = shortfall_for(cache);
  std::size_t untried_bytes = 0;
  for (int doubts = 0;;) {
    const Usage before = usage_of(cache);
    cache.ask({.allocator = asker_.owner->name(),
               .is_own = cache.owner_id == asker_.owner_id,
               .tag = Tag::from_id(urgency_.tag),
               .requested_bytes = urgency_.bytes,
               .shortfall_bytes = shortfall.bytes});
    collect_freed_memory(shortfall.bytes + urgency_.page_bytes);
    const Usage after = usage_of(cache);
    const Shortfall asked = std::exchange(shortfall, shortfall_for(cache));

    const std::size_t freed =
        std::max(minus(before.live_bytes, after.live_bytes), minus(asked.bytes, shortfall.bytes));
    doubts = freed > 0 ? 0 : after.frees > before.frees ? doubts + 1 : kMostDoubts;
    untried_bytes += freed;
    if (!listeners_.caches.visit([&](const Cache& each) { return &each == &cache; }))
      doubts = kMostDoubts;  // Its subscription has ended.
    // An attempt that fails reads all the free blocks, so it is not made after each small entry.
    if (doubts == 0 && !shortfall.is_on_its_way && untried_bytes < asked.bytes) continue;
    if (!try_again()) return false;
    untried_bytes = 0;
    shortfall = shortfall_for(cache);
    if (doubts == kMostDoubts || shortfall.is_on_its_way) return true;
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
  if (usage_of(cache).live_blocks == 0) return false;
  const auto has_a_cache = [&](std::uint64_t owner_id) {
    return listeners_.caches.visit([&](const Cache& each) { return each.owner_id == owner_id; });
  };
  if (has_a_cache(0)) return true;
  const std::size_t others =
      usage_where([&](const Offer& offer) {
        return offer.owner_id != asker_.owner_id && has_a_cache(offer.owner_id);
      }).held_bytes;
  const IdleBytes idle = asker_.idle(urgency_.bytes);
  const std::size_t own =
      has_a_cache(asker_.owner_id) ? asker_.usage().held_bytes : idle.finished + idle.pending;
  return shortfall_of(*asker_.owner, urgency_, refused_, own + others) == 0;
}

/// What a cache frees goes to its own allocator first, which may not be the asker.
void Eviction::collect_freed_memory(std::size_t bytes) {
  demand_.bytes = bytes;
  listeners_.offers.visit([&](const Offer& offer) {
    if (offer.owner_id != asker_.owner_id && could_help(offer, demand_)) offer.give_back(demand_);
    return false;
  });
}

Eviction::Shortfall Eviction::shortfall_for(const Cache& cache) {
  const IdleBytes idle = asker_.idle(urgency_.bytes);
  std::size_t pending = idle.pending;
  listeners_.offers.visit([&](const Offer& offer) {
    if (offer.owner_id == cache.owner_id && offer.owner_id != asker_.owner_id)
      pending += offer.idle(urgency_.bytes).pending;
    return false;
  });
  const std::size_t bytes = shortfall_of(*asker_.owner, urgency_, refused_,
                                         idle.finished + (urgency_.may_block ? idle.pending : 0));
  // A driver may refuse what it says that it has, and then how much it lacks is unknown.
  return {bytes != 0 ? bytes : urgency_.bytes,
          bytes <= (urgency_.may_block ? pending - idle.pending : pending)};
}

Usage Eviction::usage_where(const std::function<bool(const Offer&)>& counts) {
  Usage sum;
  listeners_.offers.visit([&](const Offer& offer) {
    if (!could_help(offer, demand_) || !counts(offer)) return false;
    const Usage each = offer.usage();
    sum = {sum.live_blocks + each.live_blocks, sum.live_bytes + each.live_bytes,
           sum.held_bytes + each.held_bytes, sum.frees + each.frees};
    return false;
  });
  return sum;
}

Usage Eviction::usage_of(const Cache& cache) {
  return usage_where(
      [&](const Offer& offer) { return cache.owner_id == 0 || offer.owner_id == cache.owner_id; });
}

}  // namespace snugfit::detail
