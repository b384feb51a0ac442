#pragma once

#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/address.hpp"
#include "core/fork.hpp"
#include "snugfit/device.hpp"
#include "snugfit/snapshot.hpp"

namespace snugfit::detail {

/// Which addresses show the same bytes, as the device's observers tell it. On a device that maps no
/// handle twice it knows of no mapping. Thread-safe.
class MappingWatch {
 public:
  using Mappings = std::map<Address, PhysicalHandle>;

  struct Range {
    Address start = 0;
    std::size_t bytes = 0;  ///< Never 0.
  };

  explicit MappingWatch(Device& device);

  /// Learns the mappings that were made before the watch, from a snapshot that was taken after it.
  void add_older(const Snapshot& snapshot);

  // These three throw std::bad_alloc if the host had no memory to note some mapping.
  /// The mappings that hold any of these bytes.
  Mappings under(Range range) const;
  /// Every other place where any of these bytes appear, which may be within the range itself.
  std::vector<Range> aliases_of(Range range) const;
  /// Where these bytes were first mapped, in their order; nothing if that is where they are.
  std::vector<Range> homes_of(Range range) const;

 private:
  // These need the lock.
  /// The mapping that holds `address`, or else the next.
  Mappings::const_iterator first_under(Address address) const noexcept;
  void add_unless_known(Address address, PhysicalHandle handle);
  void forget(Range range) noexcept;

  const bool watching_;
  Mappings mappings_;
  std::set<std::pair<std::uint64_t, Address>> by_handle_;
  std::unordered_map<std::uint64_t, Address> homes_;  // By handle.
  bool missed_one_ = false;
  mutable ForkSafeMutex mutex_{LockRank::kLeaf};
  Subscription subscription_;
};

}  // namespace snugfit::detail
