#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "snugfit/tag.hpp"

namespace snugfit {

/// Why a request did not fit. The numbers are stable: the C API uses them too.
enum class OutOfMemoryCause {
  kTooMuchLiveData = 1,     ///< The live bytes and the request exceed the limit.
  kFragmentation = 2,       ///< Enough is free, but in pieces that cannot be joined.
  kPartlyUsedPages = 3,     ///< The free bytes share physical pages with live blocks.
  kOutsideMemory = 4,       ///< Another allocator, library or process has the memory.
  kPendingFrees = 5,        ///< Queued work still uses freed blocks, and waiting was forbidden.
  kGraphMemory = 6,         ///< A captured graph, or a capture in progress, keeps free memory.
  kAddressSpace = 7,        ///< The memory is there, but no run of addresses is long enough.
  kDriverRefusal = 8,       ///< The driver refused, though it reports enough free or will not say.
  kOptional = 9,            ///< An optional request, for which nothing was evicted or examined.
  kLargestAllocation = 10,  ///< The device gives no single piece of memory as large.
};

/// A lower-case name such as "fragmentation".
const char* to_string(OutOfMemoryCause cause) noexcept;

/// The live blocks that share a tag.
struct Holder {
  Tag tag;
  std::size_t bytes = 0;
  std::size_t blocks = 0;

  friend bool operator==(const Holder&, const Holder&) noexcept = default;
};

/// What one allocator does with its memory. Sleeping groups have none. The figures mean what they
/// do in OutOfMemoryReport.
struct Tenant {
  std::string allocator;  ///< Its name.
  std::size_t held_bytes = 0;
  std::size_t live_bytes = 0;
  std::size_t padding_bytes = 0;
  std::size_t pinned_bytes = 0;
  std::size_t pending_bytes = 0;
  std::size_t graph_bytes = 0;
  std::vector<Holder> holders{};
};

/// Why a request failed, as figures.
struct OutOfMemoryReport {
  OutOfMemoryCause cause = OutOfMemoryCause::kTooMuchLiveData;
  std::string allocator;  ///< The name of the one that refused.
  std::string device;     ///< The name of its device.
  std::size_t requested_bytes = 0;
  std::size_t live_bytes = 0;     ///< Without those of sleeping groups.
  std::size_t padding_bytes = 0;  ///< What rounding, alignment and red zones add to them.
  std::size_t held_bytes = 0;     ///< Taken from the device, live or not.
  std::size_t limit_bytes = 0;    ///< For an automatic one, all that the device can give.
  std::size_t largest_free_block = 0;
  std::size_t pending_bytes = 0;  ///< Freed, but still in use by queued work.
  std::size_t graph_bytes = 0;    ///< Not live, but kept for graphs.
  std::size_t shared_bytes = 0;   ///< Held by other allocators under the same budget.
  std::size_t device_total_bytes = 0;
  std::optional<std::size_t> device_free_bytes;  ///< None if the driver will not say.
  bool driver_refused = false;                   ///< The driver said no below the limit.
  bool could_map_pages = false;       ///< Regions were chosen, and pages would do better.
  bool could_shrink_handles = false;  ///< With handles of one page the request would fit.
  std::vector<Holder> holders;        ///< Largest first.

  std::size_t pinned_bytes = 0;    ///< Free, but in handles or regions that live blocks touch.
  std::size_t padded_bytes = 0;    ///< The request with its own padding.
  std::size_t page_bytes = 0;      ///< New memory for it comes in whole ones; 0 if it does not.
  std::size_t red_zone_bytes = 0;  ///< A guard's, among the padding of the blocks and the request.
  /// What the allocator could hold, beside the other users of the budget and the device.
  std::size_t room_bytes = 0;
  /// With this much more room the request would fit.
  std::size_t shortfall_bytes = 0;
  bool device_is_short = false;     ///< It leaves less room than the limit does.
  bool limit_is_automatic = false;  ///< The device sets it, and no option would raise it.
  /// The process's other allocators on whichever ran short, the budget or the device. Largest
  /// first.
  std::vector<Tenant> neighbours{};
  /// If the device ran short, what is held on it outside the allocator and its neighbours.
  std::size_t outside_bytes = 0;
  /// What is left of the process's quota of addresses (ulimit -v), if it has one.
  std::optional<std::size_t> address_quota_bytes{};
  /// A block that grows requests its growth. These pinned bytes follow it in its last handle.
  std::size_t bytes_at_hand = 0;
  std::size_t max_bytes = 0;                 ///< Of a new block.
  std::size_t largest_allocation_bytes = 0;  ///< The device's, if the request is past it.
  /// The request was optional. Of the figures there are only its size, the shortfall, the live,
  /// held and shared bytes, the limit and the device's size, and there are no holders.
  bool is_optional = false;
  /// Freed under the same budget, but live for as long as other processes have them imported.
  std::size_t imported_bytes = 0;
};

/// One screen: the figures, the cause, the largest holders, and advice that applies.
std::string explain(const OutOfMemoryReport& report);

}  // namespace snugfit
