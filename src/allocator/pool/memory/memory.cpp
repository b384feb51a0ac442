#include "allocator/pool/memory/memory.hpp"

#include <algorithm>

#include "allocator/automatic_limit.hpp"
#include "allocator/pool/policy/sizes.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

// A limit may be far above any device's size, or stand for none at all.
constexpr std::size_t kDefaultLargestHandle = 64 * kMiB;

constinit std::atomic<std::size_t> reserved_under_quota{0};

Outcome grant_from(const Status& status) {
  if (status) return Served{};
  if (status.error().code() == ErrorCode::kOutOfMemory) return Refused{.by_driver = true};
  return status.error();
}

}  // namespace

Memory::Memory(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget)
    : device_(std::move(device)),
      budget_(std::move(budget)),
      poisoner_(device_->info().backend == "host"),
      geometry_{.block_alignment = alignment_on(*device_, 1)} {}

Range Memory::usable_part(Address address, std::size_t bytes) const noexcept {
  const std::size_t unit = geometry_.block_alignment;
  return {align_up(address, unit), round_down(address + bytes, unit)};
}

Memory::~Memory() {
  // What the driver will not take back is charged to the budget no longer.
  const ScopeExit write_off([&] { discharge(held_bytes()); });
  if (abandoned_) return;
  reserved_under_quota -= quota_bytes_;
  (void)unmap_view(geometry_.reserved);
  while (!extents_.empty()) {
    const auto first = extents_.begin();
    if (remove(first->first)) continue;
    aliases_ = {};  // None may outlast its handle's record.
    Record stuck = extents_.extract(first);
    if (!is_region(stuck.key())) add_spare(std::move(stuck));
  }
  (void)release_spares();
  if (!geometry_.is_paged()) return;
  for (const auto& [begin, reserved] : apart_) (void)unreserve(reserved);
  (void)unreserve(geometry_.reserved);
}

Status Memory::unreserve(Range reserved) noexcept {
  return catching([&] { return device_->unreserve(to_pointer(reserved.begin), reserved.size()); });
}

std::size_t Memory::reach_bytes() const noexcept {
  return cap_to_device_size(*device_, budget_->limit_bytes());
}

Status Memory::reserve_addresses(const PoolOptions& options) {
  const DeviceInfo& info = device_->info();
  if (info.page_bytes == 0) {
    return Error(ErrorCode::kUnsupported, "device " + info.name + " cannot map pages");
  }
  // An automatic limit may rise that far.
  const std::size_t most = cap_to_device_size(*device_, budget_->ceiling_bytes());
  const std::size_t page =
      round_up(std::max(options.smallest_handle_bytes, info.page_bytes), info.page_bytes);
  if (most < page && options.mode == PoolMode::kAuto) {
    return Error(ErrorCode::kUnsupported,
                 "the limit is less than one page of " + format_bytes(page));
  }
  std::size_t largest = round_up(options.largest_handle_bytes, page);
  if (largest == 0 && !info.cheap_handles) largest = round_down(kDefaultLargestHandle, page);
  if (is_past_largest_allocation(*device_, page)) {
    return Error(ErrorCode::kInvalidArgument,
                 "the smallest handle is larger than the device's largest allocation");
  }
  if (is_past_largest_allocation(*device_, largest))
    largest = round_down(info.largest_allocation_bytes, page);
  const bool insists = options.mode == PoolMode::kPages;
  Reservation reservation = reservation_for(most, info.total_bytes, page, insists);
  const std::optional<std::size_t> quota = address_quota_left(*device_);
  if (quota) {
    // All pools together keep to the share that one would.
    const auto modest = reservation_under(minus(*quota, reserved_under_quota), most, page, insists);
    if (!modest) {
      return Error(ErrorCode::kOutOfMemory, "pages would take most of the " + format_bytes(*quota) +
                                                " of addresses that ulimit -v leaves");
    }
    reservation = *modest;
  }
  for (std::size_t bytes = reservation.wanted_bytes;; bytes /= 2) {
    bytes = std::max(round_down(bytes, page), reservation.fewest_bytes);
    ++use_.driver_calls;
    const Result<void*> base = device_->reserve(bytes);
    if (base) {
      geometry_ = {{to_address(*base), to_address(*base) + bytes},
                   page,
                   std::max(largest, page),
                   geometry_.block_alignment};
      reserved_under_quota += quota_bytes_ = quota ? bytes : 0;
      has_views_ = options.views && info.maps_handles_twice;
      return {};
    }
    if (bytes == reservation.fewest_bytes) {
      return Error(base.error().code(), "the driver refused to reserve " + format_bytes(bytes) +
                                            " of addresses: " + base.error().message());
    }
  }
}

Outcome Memory::reserve_apart(std::size_t bytes, std::size_t alignment, Range& span) {
  const std::size_t page = geometry_.page_bytes;
  const std::size_t device_page = device_->info().page_bytes;
  // The driver aligns only to its own page.
  const bool is_in_step = page == device_page && page % alignment == 0;
  const std::size_t whole =
      round_up(bytes, page) + (is_in_step ? 0 : round_up(alignment, page) + 2 * page);
  std::map<Address, Range> added{{0, {}}};
  ++use_.driver_calls;
  const Result<void*> base = device_->reserve(whole);
  if (!base && base.error().code() != ErrorCode::kOutOfMemory) return base.error();
  if (!base) return Refused{.for_addresses = true};
  const Address start = align_up(geometry_.page_ceiling(to_address(*base)), alignment);
  span = {geometry_.page_floor(start), geometry_.page_ceiling(start + bytes)};
  auto record = added.extract(added.begin());
  record.key() = span.begin;
  record.mapped() = {to_address(*base), to_address(*base) + whole};
  apart_.insert(std::move(record));
  return Served{start};
}

Status Memory::unreserve_apart(Range span) noexcept {
  const auto found = apart_.find(span.begin);
  ++use_.driver_calls;
  SNUGFIT_TRY(unreserve(found->second));
  apart_.erase(found);
  return {};
}

bool Memory::is_region(Address address) const noexcept {
  if (geometry_.reserved.contains(address)) return false;
  const auto after = apart_.upper_bound(address);
  return after == apart_.begin() || !std::prev(after)->second.contains(address);
}

Memory::Record Memory::new_record() {
  Extents scratch;
  return scratch.extract(scratch.try_emplace(0).first);
}

template <typename Acquire>
Outcome Memory::charge(std::size_t bytes, Acquire acquire) {
  if (!budget_->try_take(bytes)) return Refused{};
  ++use_.driver_calls;
  const Status status = catching(acquire);
  if (status) {
    const std::size_t held = use_.held_bytes += bytes;
    if (held > use_.peak_held_bytes) use_.peak_held_bytes = held;
  } else {
    budget_->give_back(bytes);
  }
  return grant_from(status);
}

void Memory::discharge(std::size_t bytes) noexcept {
  use_.held_bytes -= bytes;
  budget_->give_back(bytes);
}

Outcome Memory::add_region(std::size_t bytes, Group group, Range& usable) {
  Record record = new_record();
  Outcome grant = charge(bytes, [&]() -> Status {
    const Result<void*> address = device_->allocate(bytes);
    if (address) record.key() = to_address(*address);
    return address ? Status() : address.error();
  });
  if (!is<Served>(grant)) return grant;
  const Address address = record.key();
  record.mapped() = {.handle = {.bytes = bytes}, .group = group};
  extents_.insert(std::move(record));
  poisoner_.forbid(address, bytes);
  usable = usable_part(address, bytes);
  if (address % device_->info().plain_alignment == 0) return grant;
  (void)remove(address);
  return Error(ErrorCode::kDeviceError, "the device returned misaligned memory");
}

/// Sets `record` to a handle of `bytes`, or of less if that is what is at hand or to be had.
Outcome Memory::obtain_handle(std::size_t bytes, bool may_release, Record& record) {
  // Shorter spares would do too, but then handles would grow ever shorter, and moves ever dearer.
  auto spare = spares_.upper_bound(bytes);
  if (spare != spares_.begin() && ((--spare)->first == bytes || !may_release)) {
    spare_bytes_ -= spare->first;
    record = spares_.extract(spare);
    return Served{};
  }
  record = new_record();
  if (may_release) SNUGFIT_TRY(release_spares(bytes));
  const std::size_t page = geometry_.page_bytes;
  bytes = std::min(bytes, round_down(budget_->available_bytes(), page));
  if (bytes == 0) return Refused{};
  for (;; bytes = round_up(bytes / 2, page)) {
    Outcome grant = charge(bytes, [&]() -> Status {
      const Result<PhysicalHandle> handle = device_->create_handle(bytes);
      if (handle) record.mapped().handle = *handle;
      return handle ? Status() : handle.error();
    });
    if (!is_drivers_refusal(grant) || bytes == page) return grant;
  }
}

std::size_t Memory::handle_bytes_at(Address address) const noexcept {
  if (geometry_.reserved.contains(address)) return handle_bytes(geometry_, reach_bytes());
  const Address span = std::prev(apart_.upper_bound(address))->first;
  return growable_handle_bytes(geometry_, reach_bytes(), address - span);
}

Outcome Memory::fill(std::span<const Range> gaps, Group group, bool may_release,
                     const std::function<Status()>& last_step) {
  Extents unmapped;
  Extents mapped;
  const ScopeExit roll_back([&] {
    for (const auto& [address, extent] : mapped) (void)unmap(address, extent.handle);
    unmapped.merge(mapped);
    while (!unmapped.empty()) add_spare(unmapped.extract(unmapped.begin()));
  });
  std::size_t missing = 0;
  for (const Range& gap : gaps) missing += gap.size();
  if (missing > spare_bytes_) follow_device(*budget_);
  for (Range gap : gaps) {
    while (gap.size() > 0) {
      Record record;
      Outcome grant =
          obtain_handle(std::min(handle_bytes_at(gap.begin), gap.size()), may_release, record);
      if (!is<Served>(grant)) return grant;
      record.key() = std::exchange(gap.begin, gap.begin + record.mapped().handle.bytes);
      record.mapped().group = group;
      unmapped.insert(std::move(record));
    }
  }
  while (!unmapped.empty()) {
    Outcome grant = map_run(unmapped, mapped);
    if (!is<Served>(grant)) return grant;
  }
  if (Outcome grant = last_step ? grant_from(last_step()) : Served{}; !is<Served>(grant))
    return grant;
  extents_.merge(mapped);
  return Served{};
}

Range Memory::whole_handles_in(Range range) const noexcept {
  const Range first = extent_at(range.begin);
  const Range last = extent_at(range.end - 1);
  const Address begin = first.begin == range.begin ? first.begin : first.end;
  return {begin, std::max(begin, last.end == range.end ? last.end : last.begin)};
}

Status Memory::remap(Range from, Address to) {
  std::vector<PhysicalHandle> handles;
  for (auto next = extents_.find(from.begin); next != extents_.end() && next->first < from.end;
       ++next)
    handles.push_back(next->second.handle);
  ++use_.driver_calls;
  poisoner_.allow(to, from.size());
  SNUGFIT_TRY(device_->remap(to_pointer(from.begin), to_pointer(to), handles));
  for (Address at = from.begin; at < from.end;) {
    Record record = extents_.extract(at);
    record.key() = to + (at - from.begin);
    at += record.mapped().handle.bytes;
    extents_.insert(std::move(record));
  }
  return {};
}

/// Maps the first handles that lie end to end, for which one call grants access.
Outcome Memory::map_run(Extents& unmapped, Extents& mapped) {
  std::vector<PhysicalHandle> handles;
  Range run{unmapped.begin()->first, unmapped.begin()->first};
  for (auto next = unmapped.begin(); next != unmapped.end() && next->first == run.end; ++next) {
    run.end += handles.emplace_back(next->second.handle).bytes;
  }
  if (const Status status = map(run.begin, handles); !status) return grant_from(status);
  poisoner_.forbid(run.begin, run.size());
  for (std::size_t left = handles.size(); left > 0; --left) {
    mapped.insert(mapped.end(), unmapped.extract(unmapped.begin()));
  }
  return Served{};
}

Status Memory::map(Address address, std::span<const PhysicalHandle> handles) noexcept {
  std::uint64_t calls = 0;
  Status status = device_->map(to_pointer(address), handles, &calls);
  use_.driver_calls += calls;
  return status;
}

Status Memory::unmap(Address address, PhysicalHandle handle) noexcept {
  ++use_.driver_calls;
  poisoner_.allow(address, handle.bytes);
  return device_->unmap(to_pointer(address), handle);
}

Memory::Extents::const_iterator Memory::holder(const Extents& extents, Address address) noexcept {
  auto found = extents.upper_bound(address);
  if (found == extents.begin()) return extents.end();
  --found;
  return address - found->first < found->second.handle.bytes ? found : extents.end();
}

Range Memory::extent_at(Address address) const noexcept {
  for (const Extents* extents : {&extents_, &sleeping_}) {
    const auto found = holder(*extents, address);
    if (found != extents->end()) return usable_part(found->first, found->second.handle.bytes);
  }
  return {};
}

Status Memory::remove(Address address) noexcept {
  const auto found = holder(extents_, address);
  if (found == extents_.end()) {
    forget_sleeping(holder(sleeping_, address)->first);
    return {};
  }
  const PhysicalHandle handle = found->second.handle;
  if (!is_region(address)) {
    SNUGFIT_TRY(unmap_aliases_of({found->first, found->first + handle.bytes}));
    SNUGFIT_TRY(unmap(found->first, handle));
    add_spare(extents_.extract(found));
    return {};
  }
  ++use_.driver_calls;
  poisoner_.allow(found->first, handle.bytes);
  SNUGFIT_TRY(device_->deallocate(to_pointer(found->first), handle.bytes));
  extents_.erase(found);
  discharge(handle.bytes);
  return {};
}

void Memory::add_spare(Record record) noexcept {
  record.key() = record.mapped().handle.bytes;
  spare_bytes_ += record.key();
  spares_.insert(std::move(record));
}

Status Memory::release_spares(std::size_t bytes) noexcept {
  for (std::size_t released = 0; released < bytes && !spares_.empty();) {
    // The shortest first: whole ones are the likeliest to be used again.
    const PhysicalHandle handle = spares_.begin()->second.handle;
    ++use_.driver_calls;
    SNUGFIT_TRY(catching([&] { return device_->release_handle(handle); }));
    spares_.erase(spares_.begin());
    spare_bytes_ -= handle.bytes;
    discharge(handle.bytes);
    released += handle.bytes;
  }
  return {};
}

std::vector<RegionInfo> Memory::regions() const {
  std::vector<RegionInfo> regions;
  for (const auto& [address, extent] : extents_) {
    regions.push_back({to_pointer(address), extent.handle.bytes, extent.group});
    if (!is_region(address)) regions.back().handle = extent.handle.value;
  }
  return regions;
}

}  // namespace snugfit::detail
