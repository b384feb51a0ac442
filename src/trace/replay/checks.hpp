#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "snugfit/allocator.hpp"
#include "trace/replay/mapping_watch.hpp"

// Checks on an allocator's answers that use none of its books. A finding is kCorruption.
namespace snugfit::detail {

/// Live blocks are aligned and share no byte, whichever of its addresses they see it through.
class PlacementCheck {
 public:
  explicit PlacementCheck(Device& device) : mappings_(device) {}

  /// No observer hears of mappings that were made earlier, so for those it takes a snapshot's word.
  Status learn_older_mappings(const Allocator& allocator);
  Status add(const void* pointer, std::size_t bytes, std::size_t alignment);
  /// A freed block shrinks to 0.
  Status resize(const void* pointer, std::size_t old_bytes, std::size_t bytes);

 private:
  /// Names a live block that has any of these addresses.
  std::optional<std::string> block_in(MappingWatch::Range range) const;

  MappingWatch mappings_;
  std::map<Address, Address> ends_;  // By start. An empty block has no entry.
};

/// A live block keeps every byte that was written to it.
class ContentsCheck {
 public:
  explicit ContentsCheck(Device& device) noexcept : device_(device) {}

  // Both leave out the block's bytes before `from`.
  Status fill(std::uint32_t block, void* pointer, std::size_t from, std::size_t bytes,
              const StreamRef& stream);
  Status compare(std::uint32_t block, const void* pointer, std::size_t from, std::size_t bytes,
                 const StreamRef& stream);

 private:
  Device& device_;
  std::vector<std::uint8_t> buffer_;
};

}  // namespace snugfit::detail
