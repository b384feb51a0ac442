#pragma once

#include "allocator/pool/engine/reclaimer.hpp"

namespace snugfit::detail {

/// Gives back what the pool has taken of an automatic limit's reserve, in the free that lets it do
/// without. A job that then borrows again has shown that it comes back from that depth, so the next
/// repayment waits for a deeper one: a training loop repays once, and not in every step.
class Repayment {
 public:
  Repayment(Shards& shards, const Memory& memory, Reclaimer& reclaimer) noexcept
      : shards_(shards), memory_(memory), reclaimer_(reclaimer) {}

  void note_growth() noexcept;
  /// After a free that took a shard below its floor.
  Status note_fall();

 private:
  void set_floor(std::size_t bytes) noexcept { shards_.set_floor(floor_bytes_ = bytes); }

  Shards& shards_;
  const Memory& memory_;
  Reclaimer& reclaimer_;
  // All count live bytes.
  std::size_t floor_bytes_ = 0;
  std::optional<std::size_t> fewest_since_repaying_;
  std::size_t came_back_from_ = SIZE_MAX;
};

}  // namespace snugfit::detail
