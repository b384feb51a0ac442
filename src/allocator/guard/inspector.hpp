#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "allocator/block_ledger.hpp"
#include "device/side_transfers.hpp"
#include "snugfit/guard_allocator.hpp"

namespace snugfit::detail {

/// Writes a guarded block's patterns and reads them back, through the device's copies where it has
/// them. All but queue_poison have finished on return. The owner locks.
class Inspector {
 public:
  using Block = BlockLedger::Block;
  using Findings = std::vector<GuardFinding>;

  explicit Inspector(Device& device) : device_(device), transfers_(device) {}

  bool reaches_bytes() const noexcept {
    return device_.info().has_copies || device_.info().host_accessible;
  }

  /// Fills the red zones and poisons the block.
  Status arm(const Block& block);
  Status arm_back_zone(const Block& block);
  /// Fills the block with NaN.
  Status poison(const Block& block, std::size_t from_offset = 0);
  Status queue_poison(const Block& block, NativeStream stream) const;

  /// These add a finding for each damaged part, and repair it.
  Status check_red_zones(const Block& block, Findings& findings);
  Status check_poison(const Block& block, Findings& findings);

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
  Status check(const Block& block, const Span& span, Findings& findings);

  Device& device_;
  SideTransfers transfers_;
  std::vector<std::uint8_t> staging_;
};

GuardFinding make_finding(GuardFault fault, const BlockInfo& block, std::ptrdiff_t offset);

}  // namespace snugfit::detail
