#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "snugfit/trace.hpp"
#include "trace/group_bytes.hpp"

namespace snugfit::detail {

/// Follows the sizes of a trace's blocks through its events. Only groups, and live blocks that
/// have been resized, cost memory.
class BlockSizes {
 public:
  /// What an event does to its block's size, or would have done had it not failed.
  struct Change {
    std::size_t before = 0;
    TraceSize after{};
    LiveChange live{};
  };

  explicit BlockSizes(const Trace& trace) noexcept
      : trace_(trace), blocks_(trace.blocks()), resizes_(trace.resizes()) {}

  /// Must be given every event, in order.
  Change advance(const TraceEvent& event) {
    Change change = resize(event);
    change.live =
        groups_.apply(event.op, trace_.group(event.block), {change.before, change.after.bytes});
    return change;
  }

  bool is_asleep(std::uint32_t block) const noexcept {
    return groups_.is_asleep(trace_.group(block));
  }

  /// Of a live block.
  TraceSize operator[](std::uint32_t block) const noexcept {
    const auto found = resized_.find(block);
    if (found != resized_.end()) return found->second;
    return {blocks_[block].bytes, trace_.max_bytes(block)};
  }

 private:
  Change resize(const TraceEvent& event) {
    if (is_of_a_group(event.op)) return {};
    const TraceSize size = (*this)[event.block];
    if (event.op == TraceOp::kAlloc || event.op == TraceOp::kFailed) return {0, size};
    if (event.op == TraceOp::kUse) return {size.bytes, size};
    if (event.op == TraceOp::kFree) {
      resized_.erase(event.block);
      return {size.bytes, {}};
    }
    const TraceSize asked = resizes_[next_resize_++];
    if (event.op == TraceOp::kResize) resized_[event.block] = asked;
    return {size.bytes, asked};
  }

  const Trace& trace_;
  std::span<const TraceBlock> blocks_;
  std::span<const TraceSize> resizes_;
  std::size_t next_resize_ = 0;
  std::unordered_map<std::uint32_t, TraceSize> resized_;
  GroupBytes groups_;
};

/// Calls `visit(block, bytes)` for each block that is live and awake after `event_count` events.
template <typename Visit>
void for_each_live_block(const Trace& trace, std::size_t event_count, const Visit& visit) {
  std::vector<bool> is_live(trace.blocks().size());
  BlockSizes sizes(trace);
  for (const TraceEvent& event :
       trace.events().first(std::min(event_count, trace.events().size()))) {
    sizes.advance(event);
    if (event.op == TraceOp::kAlloc) is_live[event.block] = true;
    if (event.op == TraceOp::kFree) is_live[event.block] = false;
  }
  for (std::uint32_t block = 0; block < is_live.size(); ++block) {
    if (is_live[block] && !sizes.is_asleep(block)) visit(block, sizes[block].bytes);
  }
}

}  // namespace snugfit::detail
