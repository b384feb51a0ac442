// The part of Memory that maps handles a second time.
#include "allocator/pool/memory/memory.hpp"
#include "core/status.hpp"

namespace snugfit::detail {

std::vector<FreeHandle> Memory::note_free_handles(std::span<const Range> runs,
                                                  std::uint64_t serial) {
  std::vector<FreeHandle> free;
  for (const Range& run : runs) {
    for (auto next = std::prev(extents_.upper_bound(run.begin));
         next != extents_.end() && next->first < run.end; ++next) {
      Extent& extent = next->second;
      FreeHandle& each =
          free.emplace_back(FreeHandle{{next->first, next->first + extent.handle.bytes}, run});
      if (each.is_idle()) each.history = extent.history.note_idle(serial);
    }
  }
  return free;
}

Status Memory::map_again(std::span<const Alias> aliases) {
  ScopeExit forget([&] {
    for (const Alias& alias : aliases) aliases_.remove_front(alias.at, alias.home.size());
  });
  std::vector<PhysicalHandle> handles;
  for (const Alias& alias : aliases) {
    aliases_.add(alias);
    for (auto next = extents_.find(alias.home.begin);
         next != extents_.end() && next->first < alias.home.end; ++next) {
      handles.push_back(next->second.handle);
    }
  }
  SNUGFIT_TRY(map(aliases.front().at, handles));
  forget.dismiss();
  return {};
}

Status Memory::unmap_first_handle(const Alias& alias) noexcept {
  const PhysicalHandle handle = extents_.find(alias.home.begin)->second.handle;
  SNUGFIT_TRY(unmap(alias.at, handle));
  aliases_.remove_front(alias.at, handle.bytes);
  return {};
}

Status Memory::unmap_view(Range slot) noexcept {
  while (const Alias* alias = aliases_.first_in(slot)) SNUGFIT_TRY(unmap_first_handle(*alias));
  return {};
}

/// With one left, a driver would report the handle released and free nothing.
Status Memory::unmap_aliases_of(Range handle) noexcept {
  return catching([&]() -> Status {
    while (const std::optional<Address> address = aliases_.address_of(handle)) {
      aliases_.split_at(*address);
      SNUGFIT_TRY(unmap_first_handle(aliases_.by_address().at(*address)));
    }
    return {};
  });
}

}  // namespace snugfit::detail
