#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "core/address.hpp"
#include "core/fork.hpp"
#include "snugfit/allocator.hpp"

namespace snugfit::detail {

/// The process's exported blocks, and how many imports hold each. A held block stays live in its
/// allocator, whatever kind that is, so nothing there needs to know of other processes.
class Exports {
 public:
  /// Never given to another block.
  using Ticket = std::uint64_t;

  struct Held {
    Address address = 0;
    std::shared_ptr<Device> device;
  };

  Result<Ticket> add(const std::shared_ptr<Allocator>& allocator, const BlockInfo& block);
  /// The allocator is being destroyed, so none of its blocks is held.
  void forget(Allocator& allocator) noexcept;

  /// Holds the first `bytes` of a block for one more import.
  Result<Held> hold(Ticket ticket, std::size_t bytes);
  /// The last hold on a freed block frees it, and may be the last reference to its allocator.
  [[nodiscard]] std::shared_ptr<Allocator> release(Ticket ticket) noexcept;

  /// The allocator's own calls, as far as holds allow: a free is put off, and a shrink refused.
  Status deallocate(Allocator& allocator, void* pointer, const StreamRef& stream);
  Status resize(Allocator& allocator, void* pointer, std::size_t bytes,
                const ResizeOptions& options);
  /// No block of the group gets a new hold while the result lives.
  Subscription bar_imports(Group group);
  /// Fails if a block of the group is held.
  Status allow_sleep(Group group);

  std::size_t bytes_kept_for_importers(const Budget& budget);

 private:
  using Place = std::pair<Allocator*, Address>;

  struct Block {
    Place place;
    std::size_t bytes = 0;
    Group group{};
    std::weak_ptr<Allocator> owner;
    std::shared_ptr<Allocator> owner_while_held{};
    std::size_t holds = 0;
    bool is_freed = false;
    std::uint64_t generation = fork_generation();
  };
  using Blocks = std::map<Ticket, Block>;
  using Lock = std::unique_lock<ForkSafeMutex>;

  // These need mutex_.
  Blocks::iterator find(Allocator& allocator, void* pointer);
  void erase(Blocks::iterator block) noexcept;
  /// Unlocks, and makes a change that voids the block's handle unless it fails.
  template <typename Change>
  Status end_export_by(Blocks::iterator block, Lock& lock, Change change);

  ForkSafeMutex mutex_{LockRank::kLeaf};
  Blocks blocks_;
  std::map<Place, Ticket> tickets_;
  std::multiset<Group> barred_groups_;
  Ticket last_ticket_ = 0;
};

inline Exports& exports() { return process_wide<Exports>(); }

/// Why a live block has no memory under it.
Error exported_block_is_asleep();

}  // namespace snugfit::detail
