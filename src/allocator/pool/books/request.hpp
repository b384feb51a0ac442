#pragma once

#include "allocator/pool/policy/geometry.hpp"
#include "device/timeline.hpp"
#include "snugfit/snapshot.hpp"

namespace snugfit::detail {

/// A live block as a call found it, which must not have changed by the time that the call ends.
struct SeenBlock {
  Address address = 0;  ///< 0 for none.
  std::uint64_t id = 0;
  std::size_t bytes = 0;
  std::size_t size = 0;
};

/// A request on the slow path, with its stream worked out.
struct Request {
  bool is_for_graph() const noexcept { return user != nullptr && user->is_graph(); }
  bool is_announced() const noexcept { return user != nullptr && user->is_capturing(); }
  bool is_capturing() const noexcept { return is_for_graph() || is_announced(); }
  /// What it adds to the live bytes.
  std::size_t new_bytes() const noexcept { return minus(bytes, old.bytes); }
  /// A large request may read more blocks, as the driver calls that this saves grow alike.
  std::size_t extra_reads() const noexcept {
    constexpr std::size_t kMostInAGlance = 32;
    return only_glances ? std::min(size / kMiB, kMostInAGlance) : size / kMiB;
  }
  /// The most that alignment can skip in front of it.
  std::size_t slack() const noexcept { return alignment - kMinAlignment; }

  std::size_t bytes = 0;
  std::size_t size = 0;  ///< Rounded.
  std::size_t alignment = kMinAlignment;
  std::uint32_t tag = 0;
  Group group{};
  bool shareable = false;
  Address address = 0;  ///< Where it must go, if anywhere.
  std::size_t max_bytes = 0;
  /// The block that it grows in place, or with `max_bytes` moves. The sizes above are the new ones.
  SeenBlock old{};
  /// Other streams' work that may touch that block's padding.
  std::span<const PendingWork> on_padding{};
  /// Whose work the block is for.
  Timeline* user = nullptr;
  /// Whose unfinished frees it may take: the user, or null if it wants finished memory.
  Timeline* timeline = nullptr;
  /// Whether it may take other streams' unfinished frees, by making its own stream wait.
  bool may_queue_a_wait = false;
  bool may_block = false;
  /// Whether to defer the blocks that it would wait for. That costs their stream its warm path, so
  /// a request that may block tries one wait without.
  bool defers = false;
  bool is_optional = false;
  /// Its searches are as short as a small request's, and never whole.
  bool only_glances = false;
};

/// Which of other streams' free blocks a request considers.
enum class Reuse { kFinished, kBehindDeviceWait, kAfterHostWait };

/// Whether the request may have memory on which `other` has unfinished work up to `stamp`.
inline bool may_reuse(const Request& request, Reuse reuse, Timeline& other, Stamp stamp) {
  if (&other == request.timeline) return true;
  if (reuse == Reuse::kFinished || !other.can_be_waited_for(stamp)) return false;
  if (reuse == Reuse::kAfterHostWait) return true;
  return request.may_queue_a_wait && other.can_be_ordered_before(stamp) &&
         other.device().info().backend == request.timeline->device().info().backend;
}

/// How much of the books a search reads.
enum class Depth { kBounded, kWhole };

}  // namespace snugfit::detail
