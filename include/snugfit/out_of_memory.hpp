#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "snugfit/tag.hpp"

namespace snugfit {

enum class OutOfMemoryCause {
  kTooMuchLiveData = 1,  ///< The live bytes and the request exceed the limit.
  kFragmentation = 2,    ///< Enough is free, but in pieces that cannot be joined.
  kPartlyUsedPages = 3,  ///< The free bytes share physical pages with live blocks.
  kOutsideMemory = 4,    ///< Another allocator, library or process has the memory.
  kPendingFrees = 5,     ///< Queued work still uses freed blocks, and waiting was forbidden.
  kGraphMemory = 6,      ///< A captured graph, or a capture in progress, keeps free memory.
  kAddressSpace = 7,     ///< The memory is there, but no run of addresses is long enough.
};

/// A lower-case name such as "fragmentation".
const char* to_string(OutOfMemoryCause cause) noexcept;

/// The live blocks that share a tag.
struct Holder {
  Tag tag;
  std::size_t bytes = 0;
  std::size_t blocks = 0;
};

/// Why a request failed, as figures.
struct OutOfMemoryReport {
  OutOfMemoryCause cause = OutOfMemoryCause::kTooMuchLiveData;
  std::string allocator;
  std::string device;
  std::size_t requested_bytes = 0;
  std::size_t live_bytes = 0;     ///< Without those of sleeping groups.
  std::size_t padding_bytes = 0;  ///< What rounding adds to the live blocks.
  std::size_t held_bytes = 0;
  std::size_t limit_bytes = 0;
  std::size_t largest_free_block = 0;
  std::size_t pending_bytes = 0;  ///< Freed, but still in use by queued work.
  std::size_t graph_bytes = 0;    ///< Not live, but kept for graphs.
  std::size_t shared_bytes = 0;   ///< Held by other allocators under the same budget.
  std::size_t device_total_bytes = 0;
  std::optional<std::size_t> device_free_bytes;
  bool driver_refused = false;        ///< The driver said no below the limit.
  bool could_map_pages = false;       ///< The device maps pages, yet regions were chosen.
  bool could_shrink_handles = false;  ///< Physical handles larger than a page are allowed.
  std::vector<Holder> holders;        ///< Largest first.
};

/// One screen: the figures, the cause, the largest holders, and advice that applies.
std::string explain(const OutOfMemoryReport& report);

}  // namespace snugfit
