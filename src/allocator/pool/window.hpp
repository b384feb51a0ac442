#pragma once

#include <optional>

#include "allocator/pool/pool_state.hpp"

namespace snugfit::detail {

/// A request on the slow path, with its arena and stream worked out.
struct Request {
  bool is_capturing() const noexcept { return timeline != nullptr && timeline->is_capturing(); }

  std::size_t bytes = 0;
  std::size_t size = 0;  ///< Rounded.
  std::size_t alignment = kMinAlignment;
  std::uint32_t tag = 0;
  Arena* arena = nullptr;
  Timeline* timeline = nullptr;
  NativeStream native = nullptr;
  bool may_block = false;
  int attempts = 0;
};

/// A place for a block, over freed nodes and holes.
struct Window {
  NodeId first = kNoNode;  ///< The node that holds its first byte.
  Range block;
  std::size_t unbacked_bytes = 0;  ///< In whole pages.
};

/// Which freed memory of other streams a window may cover.
enum class Reuse {
  kFinished,
  kBehindDeviceWait,
  kAfterHostWait,
};

/// The window at a chosen address, if all of it is freed memory. Needs the shard's lock.
std::optional<Window> window_at(const Request& request, Address address);

/// The window that needs the least new memory, and among those the best fit. With a `start`, only
/// the one that begins there. Needs the shard's lock.
std::optional<Window> find_window(const PoolState& pool, const Request& request, Reuse reuse,
                                  Address start = 0);

}  // namespace snugfit::detail
