#pragma once

#include <optional>

#include "allocator/pool/policy/geometry.hpp"
#include "snugfit/bytes.hpp"

// How much the pool takes at a time: of memory, and of addresses.
namespace snugfit::detail {

/// The size of a physical handle under a limit. The handle that ends a growth may be shorter.
inline std::size_t handle_bytes(const Geometry& geometry, std::size_t limit_bytes) noexcept {
  // One live byte pins a whole handle, so this bounds both the waste at each end of a block, as a
  // share of the limit, and the driver calls that it takes to fill the limit.
  constexpr std::size_t kHandlesPerLimit = 2048;
  const std::size_t page = geometry.page_bytes;
  const std::size_t nearest = round_down(limit_bytes / kHandlesPerLimit + page / 2, page);
  return std::clamp(nearest, page, geometry.largest_handle_bytes);
}

/// The same for a handle that starts `offset` bytes into a growable block. The block may shrink to
/// its first byte, or a shorter block take its span, and then pins the rest.
inline std::size_t growable_handle_bytes(const Geometry& geometry, std::size_t limit_bytes,
                                         std::size_t offset) noexcept {
  constexpr std::size_t kSharesOfBlock = 128;
  const std::size_t page = geometry.page_bytes;
  return std::clamp(round_down(offset / kSharesOfBlock, page), page,
                    handle_bytes(geometry, limit_bytes));
}

/// The smallest region that is sure to hold a block, from a driver that aligns to `given`.
inline std::size_t plain_bytes(std::size_t size, std::size_t alignment,
                               std::size_t given) noexcept {
  return size + round_up(minus(alignment, given), kMinAlignment);
}

/// An arena of regions that needs another.
struct RegionWish {
  std::size_t needed_bytes = 0;
  std::size_t last_bytes = 0;  ///< Of its newest region, or 0.
  /// What it draws on, of which it takes only a share beyond its need.
  std::size_t supply_bytes = 0;
};

/// So that equal blocks leave no part of a region over.
inline std::size_t whole_blocks(std::size_t bytes, std::size_t needed) noexcept {
  return std::max(needed, round_down(bytes, needed));
}

/// The region to ask for first. Regions double, but what one has to spare is lost to every
/// neighbour for as long as a block lies in it.
inline std::size_t region_bytes(const RegionWish& wish) noexcept {
  constexpr std::size_t kFirstRegion = 2 * kMiB;
  constexpr std::size_t kSharesOfSupply = 16;
  const std::size_t needed = wish.needed_bytes;
  std::size_t bytes = std::max(2 * wish.last_bytes, kFirstRegion);
  while (bytes < needed) bytes *= 2;
  const std::size_t spare = minus(wish.supply_bytes, needed) / kSharesOfSupply;
  return whole_blocks(std::min(bytes, std::max(needed + spare, kFirstRegion)), needed);
}

/// The region to ask for after the driver has refused one.
inline std::size_t smaller_region_bytes(std::size_t needed, std::size_t refused) noexcept {
  return whole_blocks(refused - refused / 10, needed);
}

struct Reservation {
  std::size_t wanted_bytes = 0;
  std::size_t fewest_bytes = 0;  ///< With less, regions would serve better.
};

// Addresses are cheap, and with many to spare a request always finds a long enough run.
inline constexpr std::size_t kAddressesPerByte = 16;
inline constexpr std::size_t kFewestPages = 64;
inline constexpr std::size_t kLargestReservation = kMaxRequestBytes / 4;

inline Reservation reservation_for(std::size_t limit_bytes, std::size_t device_bytes,
                                   std::size_t page_bytes, bool insists_on_pages) noexcept {
  constexpr std::size_t kSmallestReservation = 16 * kGiB;
  const std::size_t limit = std::clamp(limit_bytes, std::size_t{1}, kLargestReservation);
  // The limit may be raised later, up to the whole device.
  const std::size_t wanted =
      std::min(std::max({kAddressesPerByte * limit, 2 * std::min(device_bytes, kLargestReservation),
                         kSmallestReservation, kFewestPages * page_bytes}),
               kLargestReservation);
  const std::size_t fewest = (insists_on_pages ? 2 : 4) * std::max(limit, page_bytes);
  return {wanted, round_up(std::min(fewest, wanted), page_bytes)};
}

/// Under a quota addresses are not cheap: they are what the rest of the program lives on. So the
/// pool takes a quarter of what is left, or up to half if it must. None if that is too little.
inline std::optional<Reservation> reservation_under(std::size_t quota_bytes,
                                                    std::size_t limit_bytes, std::size_t page_bytes,
                                                    bool insists_on_pages) noexcept {
  const std::size_t fewest =
      reservation_for(limit_bytes, 0, page_bytes, insists_on_pages).fewest_bytes;
  if (fewest > quota_bytes / 2 && !insists_on_pages) return std::nullopt;
  const std::size_t in_proportion = std::max(
      kAddressesPerByte * std::min(limit_bytes, kLargestReservation), kFewestPages * page_bytes);
  return Reservation{
      std::max(fewest, std::min({in_proportion, quota_bytes / 4, kLargestReservation})), fewest};
}

/// An arena that needs more addresses.
struct SpanWish {
  enum class Purpose { kFirstShard, kOtherShard, kGroup, kSmallBlocks };

  Purpose purpose = Purpose::kFirstShard;
  std::size_t needed_bytes = 0;
  std::size_t owned_bytes = 0;
};

inline std::size_t span_bytes(const SpanWish& wish, std::size_t reserved_bytes,
                              std::size_t unlent_bytes) noexcept {
  using enum SpanWish::Purpose;
  if (wish.purpose == kFirstShard && wish.owned_bytes == 0) return reserved_bytes / 2;
  // Generous while addresses are plentiful, since blocks do not merge across spans.
  const std::size_t shares = wish.purpose == kSmallBlocks ? 2048
                             : wish.purpose == kGroup     ? 128
                                                          : 32;
  const std::size_t share = unlent_bytes > reserved_bytes / 4 ? reserved_bytes / shares : 0;
  return std::max({share, 2 * wish.needed_bytes, std::min(wish.owned_bytes, reserved_bytes / 16)});
}

/// Up to this much, pages that growable blocks have left stay where they are: a block that comes
/// back for them then costs no driver call. Beyond it they move before the pool grows.
inline std::size_t most_left_pages(std::size_t held_bytes) noexcept { return held_bytes / 16; }

/// A block that reallocate() moves has whole pages to itself afterwards, so a short one is copied.
inline std::size_t fewest_bytes_to_remap(const Geometry& geometry) noexcept {
  return 16 * geometry.page_bytes;
}

/// Views that map more than this are dropped, the least recently used first.
inline std::size_t most_alias_bytes(std::size_t limit_bytes) noexcept { return 4 * limit_bytes; }

/// The addresses for a new view, with room to extend it while they are plentiful. 0 if the arenas
/// would be left with too few.
inline std::size_t slot_bytes(std::size_t needed, std::size_t reserved_bytes,
                              std::size_t unlent_bytes) noexcept {
  if (unlent_bytes >= 4 * needed + reserved_bytes / 4) return 4 * needed;
  return unlent_bytes >= needed + reserved_bytes / 16 ? needed : 0;
}

}  // namespace snugfit::detail
