#pragma once

#include "allocator/pool/policy/geometry.hpp"

// How much the pool takes at a time: of memory, and of addresses.
namespace snugfit::detail {

/// The size of a physical handle under a limit. The handle that ends a growth may be shorter.
std::size_t handle_bytes(const Geometry& geometry, std::size_t limit_bytes) noexcept;

/// The region to ask for first, after one of `last_bytes`, or after none if that is 0.
std::size_t region_bytes(std::size_t needed, std::size_t last_bytes) noexcept;
/// The region to ask for after the driver has refused one.
std::size_t smaller_region_bytes(std::size_t needed, std::size_t refused) noexcept;

struct Reservation {
  std::size_t wanted_bytes = 0;
  std::size_t fewest_bytes = 0;  ///< With less, regions would serve better.
};

Reservation reservation_for(std::size_t limit_bytes, std::size_t device_bytes,
                            std::size_t page_bytes, bool insists_on_pages) noexcept;

/// An arena that needs more addresses.
struct SpanWish {
  enum class Asker { kFirstShard, kOtherShard, kGroup, kSmallBlocks };

  Asker asker = Asker::kFirstShard;
  std::size_t needed_bytes = 0;
  std::size_t owned_bytes = 0;
};

std::size_t span_bytes(const SpanWish& wish, std::size_t reserved_bytes,
                       std::size_t unlent_bytes) noexcept;

}  // namespace snugfit::detail
