// The part of Memory that gives a group's handles up and brings them back.
#include <cstring>

#include "allocator/pool/memory/memory.hpp"
#include "core/caller.hpp"
#include "device/side_transfers.hpp"

namespace snugfit::detail {

std::vector<Range> Memory::ranges_in(const Extents& extents, std::span<const Range> ranges) {
  std::vector<Range> found;
  for (const Range& range : ranges) {
    for (auto next = extents.lower_bound(range.begin);
         next != extents.end() && next->first < range.end; ++next) {
      found.push_back({next->first, next->first + next->second.handle.bytes});
    }
  }
  return found;
}

Status Memory::copy_contents(const Contents& contents, std::span<const Range> handles,
                             CopyKind kind) {
  SideTransfers transfers(*device_);
  const bool saving = kind == CopyKind::kDeviceToHost;
  for (const Range& handle : handles) {
    poisoner_.allow(handle.begin, handle.size());
    const auto found = contents.find(handle.begin);
    if (found == contents.end()) continue;
    SNUGFIT_TRY(check_interruption());
    void* const saved = found->second.address;
    void* const to = saving ? saved : to_pointer(handle.begin);
    const void* const from = saving ? to_pointer(handle.begin) : saved;
    if (device_->info().has_copies || !device_->info().host_accessible) {
      SNUGFIT_TRY(transfers.copy(to, from, handle.size(), kind));
    } else {
      std::memcpy(to, from, handle.size());
    }
  }
  return {};
}

Status Memory::sleep(std::span<const Range> ranges, bool keep_contents) {
  const std::vector<Range> handles = ranges_in(extents_, ranges);
  const bool saves = keep_contents && device_->info().backend != "simulated";
  Extents notes;
  Contents contents;
  for (const Range& handle : handles) {
    notes[handle.begin].handle.bytes = handle.size();
    if (saves) contents.try_emplace(handle.begin, handle.size());
  }
  SNUGFIT_TRY(copy_contents(contents, handles, CopyKind::kDeviceToHost));
  for (const Range& handle : handles) {
    SNUGFIT_TRY(remove(handle.begin));
    sleeping_.insert(notes.extract(handle.begin));
    saved_.insert(contents.extract(handle.begin));
    sleeping_bytes_ += handle.size();
  }
  return {};
}

void Memory::count_in_copies(Range block, int change) noexcept {
  auto copy = saved_.upper_bound(block.begin);
  if (copy != saved_.begin()) --copy;
  while (copy != saved_.end() && copy->first < block.end) {
    const bool touches = copy->first + copy->second.bytes > block.begin;
    const bool is_spent = touches && (copy->second.blocks += change) == 0;
    copy = is_spent ? saved_.erase(copy) : std::next(copy);
  }
}

void Memory::forget_sleeping(Address address) noexcept {
  sleeping_bytes_ -= sleeping_.extract(address).mapped().handle.bytes;
  saved_.erase(address);
}

std::size_t Memory::sleeping_bytes(std::span<const Range> ranges) const {
  std::size_t bytes = 0;
  for (const Range& handle : ranges_in(sleeping_, ranges)) bytes += handle.size();
  return bytes;
}

Outcome Memory::wake(std::span<const Range> ranges, Group group) {
  // Handles end where they did before, or a short block would come to pin its neighbours' memory.
  const std::vector<Range> handles = ranges_in(sleeping_, ranges);
  Outcome grant = fill(handles, group, true);
  if (!is<Served>(grant)) return grant;
  ScopeExit roll_back([&] {
    for (const Range& handle : handles) {
      for (auto next = extents_.lower_bound(handle.begin);
           next != extents_.end() && next->first < handle.end;) {
        (void)unmap(next->first, next->second.handle);
        add_spare(extents_.extract(next++));
      }
    }
  });
  SNUGFIT_TRY(copy_contents(saved_, handles, CopyKind::kHostToDevice));
  roll_back.dismiss();
  for (const Range& handle : handles) forget_sleeping(handle.begin);
  return grant;
}

}  // namespace snugfit::detail
