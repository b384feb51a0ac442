#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "snugfit/out_of_memory.hpp"
#include "snugfit/tag.hpp"

namespace snugfit {

/// Blocks that sleep together or belong to one graph. The default is no group.
enum class Group : std::uint64_t {};

/// An allocator's running figures. Allocator::reset_peaks starts the peaks anew.
struct Stats {
  std::uint64_t allocation_count = 0;  ///< Successful, non-empty, since the allocator was made.
  std::size_t live_blocks = 0;
  std::size_t live_bytes = 0;  ///< As requested.
  std::size_t peak_live_bytes = 0;
  std::size_t held_bytes = 0;  ///< Taken from the device.
  std::size_t peak_held_bytes = 0;
  std::size_t largest_allocation = 0;  ///< Since the peaks were last reset.
  std::size_t largest_free_block = 0;  ///< Among the held bytes.
  std::size_t limit_bytes = 0;
  /// Calls that allocate, free, reserve, create, map, grant, unmap or release, failed ones too.
  std::uint64_t driver_calls = 0;
  std::uint64_t host_waits = 0;     ///< Times a request blocked for queued work.
  std::uint64_t failure_count = 0;  ///< Requests refused as out of memory.
};

/// What a block's bytes are doing.
enum class BlockState {
  kLive = 1,
  kFree = 2,
  kPending = 3,  ///< Freed, but queued work or a graph may still use it.
};

/// A run of addresses that is live, free or pending.
struct BlockInfo {
  void* address = nullptr;
  std::size_t granted_bytes = 0;  ///< Its length, with any rounding.
  BlockState state = BlockState::kLive;
  Group group{};
  /// This field and those after it are zero unless the block is live.
  std::size_t requested_bytes = 0;
  std::uint64_t id = 0;  ///< Never 0, and never repeated by one allocator.
  Tag tag{};
  std::size_t max_bytes = 0;  ///< 0 unless it has addresses of its own to grow into.
};

/// A plain allocation or a mapped physical handle.
struct RegionInfo {
  void* address = nullptr;
  std::size_t bytes = 0;
  Group group{};
  std::optional<std::uint64_t> handle{};  ///< Its PhysicalHandle's value, unless it is plain.
};

/// Part of a view: adjoining regions, mapped again at `address`. It holds no memory of its own.
struct AliasInfo {
  void* address = nullptr;
  std::size_t bytes = 0;
  void* home = nullptr;  ///< Where the first of those regions lies.
};

/// An allocator's memory at one moment. Each byte is in one region and one block. A live block may
/// lie in aliases, and then no block covers those bytes at home.
struct Snapshot {
  Stats stats;
  std::vector<BlockInfo> blocks;     ///< By address.
  std::vector<RegionInfo> regions;   ///< By address.
  std::vector<Holder> holders;       ///< Live bytes by tag, largest first.
  std::vector<AliasInfo> aliases{};  ///< By address.
};

}  // namespace snugfit
