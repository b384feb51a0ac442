#pragma once

#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "core/address.hpp"

namespace snugfit::detail {

/// Invents addresses and reuses them at once, as drivers do. It shares no code with the pool's
/// placement, which it helps to check.
class InventedAddresses {
 public:
  /// Addresses and sizes are rounded up to multiples of `unit`.
  InventedAddresses(Address first, std::size_t bytes, std::size_t unit) : unit_(unit) {
    insert(round_up(first, unit), bytes);
  }

  std::optional<Address> take(std::size_t bytes) {
    bytes = round_up(bytes, unit_);
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return std::nullopt;
    const auto [gap_bytes, address] = *best;
    if (gap_bytes > bytes) insert(address + bytes, gap_bytes - bytes);
    erase(by_address_.find(address));
    return address;
  }

  /// Without host memory to note them, the addresses are simply not used again.
  void give_back(Address address, std::size_t bytes) noexcept {
    try {
      insert(address, round_up(bytes, unit_));
    } catch (const std::bad_alloc&) {
      return;
    }
    const auto gap = by_address_.find(address);
    absorb_next(gap);
    if (gap != by_address_.begin()) absorb_next(std::prev(gap));
  }

 private:
  using Gaps = std::map<Address, std::size_t>;

  void insert(Address address, std::size_t bytes) {
    Gaps gap{{address, bytes}};  // Allocated first, so that both indexes change or neither.
    by_size_.emplace(bytes, address);
    by_address_.merge(gap);
  }

  void absorb_next(Gaps::iterator gap) noexcept {
    const auto next = std::next(gap);
    if (next == by_address_.end() || next->first != gap->first + gap->second) return;
    auto sized = by_size_.extract({gap->second, gap->first});
    sized.value().first = gap->second += erase(next);
    by_size_.insert(std::move(sized));
  }

  std::size_t erase(Gaps::iterator gap) noexcept {
    by_size_.erase({gap->second, gap->first});
    return by_address_.extract(gap).mapped();
  }

  std::size_t unit_;
  Gaps by_address_;
  std::set<std::pair<std::size_t, Address>> by_size_;
};

}  // namespace snugfit::detail
