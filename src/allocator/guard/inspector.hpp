#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "allocator/block_ledger.hpp"
#include "allocator/guard/finding_log.hpp"
#include "device/side_transfers.hpp"
#include "snugfit/guard_allocator.hpp"

namespace snugfit::detail {

/// Writes a guarded block's patterns and reads them back, through the device's copies where it has
/// them. All but queue_poison have finished on return. Damage goes to the log, as does the failure
/// of a call that returns nothing. The owner locks.
class Inspector {
 public:
  using Block = BlockLedger::Block;
  enum Parts { kRedZones, kRedZonesAndPoison };

  Inspector(Device& device, FindingLog& log) : device_(device), log_(log), transfers_(device) {}

  bool reaches_bytes() const noexcept {
    return device_.info().has_copies || device_.info().host_accessible;
  }

  /// Fills a new block's red zones, and poisons it: fills it with NaN.
  Status arm(const Block& block);
  /// Fills the back zone of a resized block, if the work on those bytes has finished.
  void try_arm_back_zone(Block& block) noexcept;
  void poison_growth(const Block& block, std::size_t old_bytes) noexcept;
  /// Poisons a freed block whose work has finished, and inspects its red zones.
  void poison_freed(Block& block) noexcept;
  Status queue_poison(const Block& block, NativeStream stream) const;

  /// Logs each damaged part, and repairs it.
  void inspect(Block& block, Parts parts) noexcept;

 private:
  struct Span {
    Address start;
    std::size_t bytes;
    std::uint8_t pattern;
    GuardFault fault;
  };

  static Span front_zone(const Block& block) noexcept;
  static Span body(const Block& block) noexcept;
  static Span back_zone(const Block& block) noexcept;
  Status fill(const Span& span);
  Result<std::optional<Address>> first_damage(const Span& span);
  Status check(const Block& block, const Span& span);

  Device& device_;
  FindingLog& log_;
  SideTransfers transfers_;
  std::vector<std::uint8_t> staging_;
};

GuardFinding make_finding(GuardFault fault, const BlockInfo& block, std::ptrdiff_t offset);

}  // namespace snugfit::detail
