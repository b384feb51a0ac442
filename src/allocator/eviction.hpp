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
  Eviction(const Offer& asker, const Urgency& urgency, const Demand& demand, const Refused& refused,
           std::function<const Refused*()> retry);

  void run();

 private:
  struct Shortfall {
    std::size_t bytes = 0;
    bool is_on_its_way = false;  ///< Enough has been freed, though queued work may still use it.
  };

  /// False once the request is no longer refused.
  bool ask(const Cache& cache);
  bool try_again();
  bool is_worth_asking(const Cache& cache);
  void collect_freed_memory(std::size_t bytes);
  Shortfall shortfall_for(const Cache& cache);
  /// The sum over the allocators whose memory would help, and that pass `counts`.
  Usage usage_where(const std::function<bool(const Offer&)>& counts);
  Usage usage_of(const Cache& cache);

  const Offer& asker_;
  const Urgency& urgency_;
  Demand demand_;
  Refused refused_;
  const std::function<const Refused*()> retry_;
  PressureListeners& listeners_;
  bool has_collected_ = false;
};

}  // namespace snugfit::detail
