#include "allocator/tenants.hpp"

#include <algorithm>

#include "core/address.hpp"
#include "device/callback_list.hpp"

namespace snugfit::detail {
namespace {

struct Enrolment {
  const Allocator* subject;
  std::function<void(Tenant&)> describe;
};

CallbackList<Enrolment>& enrolments() { return process_wide<CallbackList<Enrolment>>(); }

}  // namespace

void HolderTally::add(const Tag& tag, std::size_t bytes, std::size_t blocks) {
  Holder& holder = by_tag_[tag.id()];
  holder.tag = tag;
  holder.bytes += bytes;
  holder.blocks += blocks;
}

void HolderTally::remove(const Tag& tag, std::size_t bytes, std::size_t blocks) noexcept {
  const auto found = by_tag_.find(tag.id());
  if (found == by_tag_.end()) return;
  Holder& holder = found->second;
  holder.bytes = minus(holder.bytes, bytes);
  holder.blocks = minus(holder.blocks, blocks);
  if (holder.blocks == 0) by_tag_.erase(found);
}

std::vector<Holder> HolderTally::largest_first() const {
  std::vector<Holder> holders;
  holders.reserve(by_tag_.size());
  for (const auto& entry : by_tag_) holders.push_back(entry.second);
  std::sort(holders.begin(), holders.end(), [](const Holder& left, const Holder& right) {
    return left.bytes != right.bytes ? left.bytes > right.bytes : left.tag.id() < right.tag.id();
  });
  return holders;
}

std::vector<Holder> largest_first(std::span<const Holder> holders) {
  HolderTally tally;
  for (const Holder& holder : holders) tally.add(holder.tag, holder.bytes, holder.blocks);
  return tally.largest_first();
}

void sort_blocks(std::vector<BlockInfo>& blocks) noexcept {
  std::ranges::sort(blocks, {}, [](const BlockInfo& block) {
    return std::pair(to_address(block.address), block.granted_bytes);
  });
}

Subscription enrol_tenant(const Allocator& subject, std::function<void(Tenant&)> describe) {
  const std::uint64_t id = enrolments().add({&subject, std::move(describe)});
  return Subscription([id] { enrolments().remove(id); });
}

Neighbours neighbours_of(const Allocator& allocator, bool on_the_device_too) {
  Neighbours found;
  std::unordered_map<const Allocator*, std::size_t> places;
  enrolments().visit([&](const Enrolment& each) {
    const Allocator& other = *each.subject;
    const bool shares_device = other.device() == allocator.device();
    const bool counts =
        other.budget() == allocator.budget() || (shares_device && on_the_device_too);
    if (&other == &allocator || !counts) return false;
    const auto [place, is_new] = places.try_emplace(&other, found.tenants.size());
    if (is_new) found.tenants.push_back({.allocator = other.name()});
    Tenant& tenant = found.tenants[place->second];
    each.describe(tenant);
    if (is_new && shares_device) found.on_the_device += tenant.held_bytes;
    return false;
  });
  std::erase_if(found.tenants, [](const Tenant& tenant) { return tenant.held_bytes == 0; });
  std::ranges::stable_sort(found.tenants, std::greater(), &Tenant::held_bytes);
  return found;
}

}  // namespace snugfit::detail
