#pragma once

#include <bit>
#include <compare>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "allocator/pool/policy/views.hpp"

namespace snugfit::detail {

/// Which whole handles are mapped a second time, and where. It makes no driver call.
class Aliases {
 public:
  bool empty() const noexcept { return by_address_.empty(); }
  std::size_t bytes() const noexcept { return bytes_; }
  const std::map<Address, Alias>& by_address() const noexcept { return by_address_; }

  void add(const Alias& alias);
  /// Makes an alias begin at `address`, which lies in one.
  void split_at(Address address);
  /// Removes the first bytes of the alias at `address`, if there is one.
  void remove_front(Address address, std::size_t bytes) noexcept;

  /// Adds the parts of aliases that show the `runs`, which are by address.
  void add_showing(std::span<const Range> runs, std::vector<Alias>& parts) const;
  /// An address at which the handle is mapped again.
  std::optional<Address> address_of(Range handle) const noexcept;
  /// Where the bytes lie that a view shows at `range`.
  std::vector<Range> homes_of(Range range) const;
  const Alias* first_in(Range slot) const noexcept;
  /// Where the slot's last alias ends.
  Address end_in(Range slot) const noexcept;

 private:
  /// Those that reach an address start less than `reach` before it, so a search of the aliases of
  /// one reach reads few others.
  struct Home {
    friend auto operator<=>(const Home&, const Home&) = default;

    std::size_t reach = 0;  ///< A power of two.
    Address begin = 0;
    Address at = 0;
  };
  using Homes = std::map<Home, const Alias*>;

  static Home home_of(const Alias& alias) noexcept {
    return {std::bit_ceil(alias.home.size()), alias.home.begin, alias.at};
  }
  /// Visits each part of an alias that shows one of the `runs`.
  template <typename Visit>
  void for_each_showing(std::span<const Range> runs, Visit visit) const;
  void narrow(Address address, Range home) noexcept;

  std::map<Address, Alias> by_address_;
  Homes by_home_;
  std::size_t bytes_ = 0;
};

}  // namespace snugfit::detail
