#pragma once

#include "allocator/outcome.hpp"
#include "device/pressure_listeners.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// How far one request may go for its memory.
struct Urgency {
  std::size_t bytes = 0;
  /// What to ask the device's other users for. 0 if nothing could help, or if an inner
  /// allocator has tried it all.
  std::size_t bytes_from_others = 0;
  /// New memory for it comes in whole ones.
  std::size_t page_bytes = 1;
  std::size_t max_bytes = 0;
  std::uint32_t tag = 0;
  bool may_block = true;
  bool retries = false;
  bool is_optional = false;
};

/// A budget that was lowered is made good before any request is served.
inline std::size_t overdraft(const Budget& budget) noexcept {
  return minus(budget.used_bytes(), budget.limit_bytes());
}

/// Whether memory that `offer`'s allocator gives up would help.
bool could_help(const Offer& offer, const Demand& demand) noexcept;

/// What `allocator` could still take under its limit. With `asks_driver`, no more than is free.
std::size_t room_of(const Allocator& allocator, bool asks_driver) noexcept;

/// What `allocator` could put together for a request with no help: its room and its idle memory.
std::size_t new_memory_for(const Allocator& allocator, IdleBytes idle) noexcept;

/// The part of a refused request that neither its allocator's room nor `idle_bytes` covers.
std::size_t shortfall_of(const Allocator& allocator, const Urgency& urgency, const Refused& refused,
                         std::size_t idle_bytes) noexcept;

/// Asks the program's caches to make room for one refused request: those that could, oldest first,
/// each for as long as it frees something and the request is short.
class Eviction {
 public:
  /// `retry` makes another attempt, and gives its refusal if it has one.
  Eviction(const Offer& requester, const Urgency& urgency, const Demand& demand,
           const Refused& refused, std::function<const Refused*()> retry);

  void run();

 private:
  struct Shortfall {
    std::size_t bytes = 0;
    std::size_t least_bytes = 0;
    /// Enough has been freed, and only queued work is in the way.
    bool is_on_its_way = false;
    /// Its bytes do not show whether a free helps: during a capture, for want of addresses, or
    /// where the driver refuses what it says that it has.
    bool is_unknown = false;

    bool operator==(const Shortfall&) const = default;
  };

  /// False once there is no more point in asking anyone.
  bool ask(const Cache& cache, const std::atomic<bool>& is_cancelled);
  bool try_again();
  bool is_worth_asking(const Cache& cache);
  bool is_all_idle(const Cache& cache);
  bool could_caches_cover_it();
  void collect_freed_memory(std::size_t bytes);
  Shortfall measure();
  /// The sum over the allocators whose memory would help, and that pass `counts`.
  Usage usage_where(const std::function<bool(const Offer&)>& counts);
  Usage usage_of(const Cache& cache);

  const Offer& requester_;
  const Urgency& urgency_;
  Demand demand_;
  Refused refused_;
  const std::function<const Refused*()> retry_;
  PressureListeners& listeners_;
  std::optional<Shortfall> shortfall_;  // From when a cache is first worth asking.
  std::optional<bool> could_caches_cover_it_;
};

}  // namespace snugfit::detail
