#pragma once

#include "allocator/stream_tracker.hpp"

// The parts of Allocator::reallocate that every allocator shares.
namespace snugfit::detail {

struct BlockToMove {
  BlockInfo info;
  Waits users;
  bool shareable = false;
};

Status check_reallocation(const Device& device, std::size_t bytes, std::size_t alignment);

/// Whether a resize failed only for the block's place.
inline bool calls_for_a_move(const Error& error) noexcept {
  return error.code() == ErrorCode::kNoRoomInPlace || error.code() == ErrorCode::kPastMaxBytes;
}

/// Whether a block that shrinks should move, since where it is it may pin many times its size.
/// With `page_bytes`, that takes a block of less than a page.
bool is_a_remnant(const Allocator& allocator, const BlockInfo& block, std::size_t bytes,
                  std::size_t page_bytes) noexcept;

/// Blocks for all that a free of the block would wait for.
Status wait_for_users(const StreamTracker& streams, const Waits& users);

/// The block's work has finished. After a failure it is as it was.
Result<void*> move_by_copying(Allocator& allocator, const BlockToMove& old, std::size_t bytes,
                              std::size_t alignment);

}  // namespace snugfit::detail
