#pragma once

#include <optional>
#include <variant>

#include "core/address.hpp"
#include "device/timeline.hpp"

namespace snugfit::detail {

struct Served {
  Address address = 0;
};

/// There is no memory just now. With no field set, the limit is what stands in the way.
struct Refused {
  bool by_driver = false;
  bool for_addresses = false;
  bool for_queued_work = false;  ///< A wait might have helped, but the request could not make it.
  bool fits_in_place = false;    ///< After that wait, as Blocked has it.
  /// Of a block that grows: the free bytes after it in its last handle.
  std::size_t bytes_at_hand = 0;
  /// The idle memory that the request could have had, if the attempt has counted it.
  std::optional<std::size_t> idle_bytes{};
};

/// There may be memory once this work has finished.
struct Blocked {
  Waits work;
  bool by_driver = false;      ///< The driver had refused more.
  bool fits_in_place = false;  ///< The block would fit where the freed ones lie.
  std::size_t bytes_at_hand = 0;
};

/// How one try at getting memory ends.
using Outcome = std::variant<Served, Blocked, Refused, Error>;

template <typename Kind>
bool is(const Outcome& outcome) noexcept {
  return std::holds_alternative<Kind>(outcome);
}

inline bool is_drivers_refusal(const Outcome& outcome) noexcept {
  return is<Refused>(outcome) && std::get<Refused>(outcome).by_driver;
}

}  // namespace snugfit::detail
