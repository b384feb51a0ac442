#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "allocator/outcome.hpp"
#include "allocator/pool/memory/aliases.hpp"
#include "allocator/pool/memory/saved_copy.hpp"
#include "allocator/pool/poison.hpp"
#include "allocator/pool/policy/stitch.hpp"
#include "snugfit/bfc_allocator.hpp"

namespace snugfit::detail {

/// The figures that Memory keeps for callers who hold no lock.
struct MemoryUse {
  void reset_peak() noexcept { peak_held_bytes = held_bytes.load(); }

  std::atomic<std::size_t> held_bytes{0};
  std::atomic<std::size_t> peak_held_bytes{0};
  std::atomic<std::uint64_t> driver_calls{0};
};

/// All that the pool has from the driver: its reservations, its handles, their aliases and its
/// regions. It makes every memory call, counts it and charges the budget, and knows nothing of
/// blocks. Destroying it gives everything back.
///
/// Records move between its maps as nodes, so that nothing can fail between a call and its record.
class Memory {
 public:
  Memory(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory();

  /// Makes the pool one of pages. Only before anything else.
  Status reserve_addresses(const PoolOptions& options);
  /// The driver must not be called again, even by the destructor.
  void abandon() noexcept { abandoned_ = true; }
  bool is_abandoned() const noexcept { return abandoned_; }

  Device& device() const noexcept { return *device_; }
  const Budget& budget() const noexcept { return *budget_; }
  const Geometry& geometry() const noexcept { return geometry_; }
  const Poisoner& poisoner() const noexcept { return poisoner_; }
  MemoryUse& use() noexcept { return use_; }
  std::size_t held_bytes() const noexcept { return use_.held_bytes; }
  /// The most that it could ever hold under the present limit.
  std::size_t reach_bytes() const noexcept;

  /// Reserves addresses for one block of `bytes`, and gives where it starts. `span` is its pages.
  Outcome reserve_apart(std::size_t bytes, std::size_t alignment, Range& span);
  /// Nothing is mapped there.
  Status unreserve_apart(Range span) noexcept;

  /// Maps handles under all the gaps or under none. No handle crosses from one gap to the next.
  /// Unless `may_release`, it gives nothing to the driver on the way. If `last_step` fails, all
  /// is undone.
  Outcome fill(std::span<const Range> gaps, Group group, bool may_release,
               const std::function<Status()>& last_step = {});
  /// Moves whole handles that have no alias to a gap, with their contents: all of them, or none.
  Status remap(Range from, Address to);
  /// Sets `usable` to the part of the new region that blocks can have.
  Outcome add_region(std::size_t bytes, Group group, Range& usable);

  /// The handle, mapped or asleep, or the usable part of the region, that holds `address`.
  Range extent_at(Address address) const noexcept;
  /// The part of a mapped range that they fill.
  Range whole_handles_in(Range range) const noexcept;
  bool is_region(Address address) const noexcept;
  /// Frees that region, or forgets that sleeping handle, or makes a spare of that mapped one.
  Status remove(Address address) noexcept;

  /// Spares are handles that are held but mapped nowhere. fill() uses them first.
  std::size_t spare_bytes() const noexcept { return spare_bytes_; }
  /// Releases spares until `bytes` have gone or none is left.
  Status release_spares(std::size_t bytes = kMaxRequestBytes) noexcept;

  bool has_views() const noexcept { return has_views_; }
  const Aliases& aliases() const noexcept { return aliases_; }
  /// The handles under the free `runs`, as the stitch with this serial finds them.
  std::vector<FreeHandle> note_free_handles(std::span<const Range> runs, std::uint64_t serial);
  /// Maps all the aliases, which lie end to end, or none.
  Status map_again(std::span<const Alias> aliases);
  Status unmap_view(Range slot) noexcept;

  /// Gives up the handles in `ranges`, and keeps a note of each, with its contents if asked.
  Status sleep(std::span<const Range> ranges, bool keep_contents);
  /// Counts a block into, or out of, the saved copies that it touches. A copy goes with its last.
  void count_in_copies(Range block, int change) noexcept;
  std::size_t sleeping_bytes() const noexcept { return sleeping_bytes_; }
  std::size_t sleeping_bytes(std::span<const Range> ranges) const;
  /// Brings back all the sleeping handles in `ranges`, or none.
  Outcome wake(std::span<const Range> ranges, Group group);

  /// The mapped handles and the regions, by address.
  std::vector<RegionInfo> regions() const;

 private:
  struct Extent {
    PhysicalHandle handle;  ///< Of a region, only the size.
    Group group{};
    IdleHistory history{};
  };
  using Extents = std::map<Address, Extent>;
  using Contents = std::map<Address, SavedCopy>;
  using Record = Extents::node_type;

  static Record new_record();
  static Extents::const_iterator holder(const Extents& extents, Address address) noexcept;
  static std::vector<Range> ranges_in(const Extents& extents, std::span<const Range> ranges);

  Range usable_part(Address address, std::size_t bytes) const noexcept;
  Status unreserve(Range reserved) noexcept;
  template <typename Acquire>
  Outcome charge(std::size_t bytes, Acquire acquire);
  void discharge(std::size_t bytes) noexcept;
  std::size_t handle_bytes_at(Address address) const noexcept;
  Outcome obtain_handle(std::size_t bytes, bool may_release, Record& record);
  Outcome map_run(Extents& unmapped, Extents& mapped);
  Status map(Address address, std::span<const PhysicalHandle> handles) noexcept;
  Status unmap(Address address, PhysicalHandle handle) noexcept;
  Status unmap_first_handle(const Alias& alias) noexcept;
  Status unmap_aliases_of(Range handle) noexcept;
  void forget_sleeping(Address address) noexcept;
  void add_spare(Record record) noexcept;
  Status copy_contents(const Contents& contents, std::span<const Range> handles, CopyKind kind);

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Budget> budget_;
  const Poisoner poisoner_;
  Geometry geometry_;
  std::map<Address, Range> apart_;  // The growable blocks' reservations, by their spans' starts.
  Extents extents_;
  Aliases aliases_;
  Extents sleeping_;
  Contents saved_;  // Of the sleeping handles that keep theirs.
  std::size_t sleeping_bytes_ = 0;
  std::multimap<std::size_t, Extent> spares_;  // By size.
  std::size_t spare_bytes_ = 0;
  MemoryUse use_;
  std::size_t quota_bytes_ = 0;  // The reservation, if it was made under a quota.
  bool has_views_ = false;
  bool abandoned_ = false;
};

}  // namespace snugfit::detail
