#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <span>

#include "allocator/pool/arena.hpp"
#include "allocator/pool/poison.hpp"
#include "snugfit/budget.hpp"

namespace snugfit::detail {

/// All of the pool's memory calls to the driver, counted and charged to the budget. It also keeps
/// the spares: physical handles that are held but mapped nowhere. Needs the pool's mutex.
///
/// Units move between maps as nodes, so that nothing can fail between a call and its record.
class Supply {
 public:
  using UnitNode = Units::node_type;

  Supply(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget);

  Device& device() const noexcept { return *device_; }
  const Budget& budget() const noexcept { return *budget_; }
  const Poisoner& poisoner() const noexcept { return poisoner_; }

  Result<void*> reserve(std::size_t bytes);
  void unreserve(Range range) noexcept;

  // These two return an empty node when the budget has no room.
  Result<UnitNode> allocate_region(std::size_t bytes);
  Result<UnitNode> create_handle(std::size_t bytes);
  Status free_region(Address address, std::size_t bytes) noexcept;
  /// Maps the units, which lie end to end. All or none.
  Status map(Units::const_iterator first, Units::const_iterator end);
  Status unmap(Address address, PhysicalHandle handle) noexcept;

  /// Unmaps a handle whose unit stays in its arena, and keeps it as a spare.
  Status unmap_to_spare(Address address, PhysicalHandle handle);

  std::size_t spare_bytes() const noexcept { return spare_bytes_; }
  void add_spare(UnitNode unit) noexcept;
  /// The largest spare of `at_most` bytes or less, or an empty node.
  UnitNode take_spare(std::size_t at_most) noexcept;
  /// Releases spares until `bytes` have gone or none is left.
  Status release_spares(std::size_t bytes) noexcept;
  /// For the pool's destructor: stops charging the budget for what the driver would not take back.
  void write_off() noexcept { discharge(held_bytes); }

  std::atomic<std::size_t> held_bytes{0};
  std::atomic<std::size_t> peak_held_bytes{0};
  std::atomic<std::uint64_t> driver_calls{0};

 private:
  template <typename Acquire>
  Result<UnitNode> charged(std::size_t bytes, Acquire acquire);
  void discharge(std::size_t bytes) noexcept;

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Budget> budget_;
  const Poisoner poisoner_;
  std::multimap<Address, Unit> spares_;  // Keyed by size.
  std::size_t spare_bytes_ = 0;
};

}  // namespace snugfit::detail
