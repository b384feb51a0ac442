#pragma once

#include <optional>

#include "allocator/pool/pool_state.hpp"

namespace snugfit::detail {

/// A request on the slow path, with its arena and stream worked out.
struct Request {
  bool is_for_graph() const noexcept { return user != nullptr && user->is_graph(); }
  bool is_announced() const noexcept { return user != nullptr && user->is_capturing(); }
  bool is_capturing() const noexcept { return is_for_graph() || is_announced(); }

  std::size_t bytes = 0;
  std::size_t size = 0;  ///< Rounded.
  std::size_t alignment = kMinAlignment;
  std::uint32_t tag = 0;
  Arena* arena = nullptr;
  /// Whose work the block is for.
  Timeline* user = nullptr;
  /// Whose unfinished frees it may take: the user, or null if it wants finished memory.
  Timeline* timeline = nullptr;
  /// Whether it may take other streams' unfinished frees, by making its own stream wait.
  bool may_queue_a_wait = false;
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
