#pragma once

#include "allocator/pool/engine/reclaimer.hpp"

namespace snugfit::detail {

/// Gives back what is owed of an automatic limit's reserve, in the free that lets the pool do
/// without.
///
/// A training loop must not repay and borrow in every step. So a job that comes back for the
/// reserve *keeps* it, until its live bytes fall lower than they did that time, or until it has not
/// needed it for a whole *window*: twice as many frees as it was away, and twice that after each
/// use.
class Repayment {
 public:
  Repayment(Shards& shards, const Memory& memory, Reclaimer& reclaimer) noexcept
      : shards_(shards), memory_(memory), reclaimer_(reclaimer) {}

  /// A request has been served from the reserve.
  void note_borrowing() noexcept;
  /// Another allocator under the limit may be about to borrow, which this pool's frees can repay
  /// too.
  void note_pressure() noexcept { shards_.set_alarm({.floor_bytes = SIZE_MAX}); }
  /// After a free that set the alarm off.
  Status answer_alarm();

 private:
  struct Repaid {
    std::uint64_t frees_before = 0;
    std::size_t fewest_bytes = 0;  ///< Live, since.
  };

  bool keeps() const noexcept { return came_back_from_ != SIZE_MAX; }
  std::size_t floor_bytes() const noexcept;
  void open_window(std::uint64_t frees, const LiveTotals& now) noexcept;
  void set_alarm(std::size_t floor_bytes, const LiveTotals& now) noexcept;

  Shards& shards_;
  const Memory& memory_;
  Reclaimer& reclaimer_;
  std::optional<Repaid> repaid_;
  // These two count live bytes.
  std::size_t came_back_from_ = SIZE_MAX;
  std::size_t borrowed_at_ = SIZE_MAX;
  std::uint64_t window_frees_ = 0;
  std::uint64_t window_end_ = 0;
};

}  // namespace snugfit::detail
