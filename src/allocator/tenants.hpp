#pragma once

#include <functional>
#include <span>
#include <unordered_map>
#include <vector>

#include "snugfit/allocator.hpp"

// Who in this process holds what, so that allocators that run short together are explained so.
namespace snugfit::detail {

/// Sums live blocks by tag.
class HolderTally {
 public:
  void add(const Tag& tag, std::size_t bytes, std::size_t blocks = 1);
  void remove(const Tag& tag, std::size_t bytes, std::size_t blocks) noexcept;
  std::vector<Holder> largest_first() const;

 private:
  std::unordered_map<std::uint32_t, Holder> by_tag_;
};

/// Sums those that share a tag.
std::vector<Holder> largest_first(std::span<const Holder> holders);

/// By address, an empty block before the one that starts where it does.
void sort_blocks(std::vector<BlockInfo>& blocks) noexcept;

/// Has `describe` called, under no lock, when a neighbour of `subject` is refused. A wrapper that
/// knows better enrols its inner allocator again, and corrects what that one has filled in.
Subscription enrol_tenant(const Allocator& subject, std::function<void(Tenant&)> describe);

struct Neighbours {
  std::vector<Tenant> tenants;    ///< Those that hold anything, largest first.
  std::size_t on_the_device = 0;  ///< The part of what they hold that lies there.
};

/// The others on its budget, and if asked those on its device.
Neighbours neighbours_of(const Allocator& allocator, bool on_the_device_too);

}  // namespace snugfit::detail
