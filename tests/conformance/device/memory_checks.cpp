#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "conformance/device/checking.hpp"

namespace snugfit::conformance {
namespace {

std::vector<std::size_t> sizes_for(const Device& device) {
  std::vector<std::size_t> sizes{1, 255, 256, 257, 4099, 64 * kKiB, kMiB + 1, 3 * kMiB};
  for (std::size_t& size : sizes) size = at_most_largest(device, size);
  return sizes;
}

std::size_t require_second_addresses(const Device& device) {
  require(device.info().maps_handles_twice, "the device does not map a handle twice");
  return require_pages(device);
}

void expect_disjoint(const std::multimap<std::uintptr_t, std::size_t>& ranges, std::size_t unit,
                     const std::string& what) {
  std::uintptr_t end = 0;
  for (const auto& [start, bytes] : ranges) {
    expect(start != 0, "one of the " + what + " is at address 0");
    expect(start % unit == 0, "one of the " + what + " is not aligned to " + format_bytes(unit));
    expect(start >= end, "two " + what + " overlap");
    end = start + bytes;
  }
}

void describes_itself(Device& device) {
  const DeviceInfo& info = device.info();
  expect(!info.name.empty() && !info.backend.empty(), "the name or the backend is empty");
  expect(info.ordinal >= 0, "the ordinal is negative");
  expect(info.memory_type >= MemoryType::kDevice && info.memory_type <= MemoryType::kUnified,
         "the memory type is unknown");
  expect(std::has_single_bit(info.plain_alignment), "the alignment is no power of two");
  expect(info.page_bytes % kMinAlignment == 0, "the page size is no multiple of 256");
  expect(!info.maps_handles_twice || info.page_bytes != 0, "it maps handles twice, but no pages");
  const std::size_t alignment = info.block_alignment;
  expect(std::has_single_bit(alignment) && alignment >= kMinAlignment &&
             alignment <= kMaxBlockAlignment,
         "the block alignment is no power of two from 256 B to 64 KiB");
  expect(alignment <= info.plain_alignment && info.page_bytes % alignment == 0,
         "its allocations or pages are less aligned than its blocks must be");
  expect(info.largest_allocation_bytes == 0 ||
             info.largest_allocation_bytes >= std::max(alignment, info.page_bytes),
         "the largest allocation is below a page or the block alignment");
}

void missing_abilities_are_unsupported(Device& device) {
  const DeviceInfo& info = device.info();
  require(info.page_bytes == 0 || !info.has_streams, "the device lacks no ability");
  if (info.page_bytes == 0) {
    expect_error(device.reserve(2 * kMiB), ErrorCode::kUnsupported, "reserve");
    expect_error(device.create_handle(2 * kMiB), ErrorCode::kUnsupported, "create_handle");
  }
  if (!info.has_streams) {
    expect_error(device.create_stream(), ErrorCode::kUnsupported, "create_stream");
  }
}

void allocations_are_aligned_and_disjoint(Device& device) {
  std::vector<Held<void*>> blocks;
  std::multimap<std::uintptr_t, std::size_t> ranges;
  for (int round = 0; round < 2; ++round) {
    for (const std::size_t size : sizes_for(device)) {
      ranges.emplace(number(*blocks.emplace_back(allocate(device, size))), size);
    }
  }
  expect_disjoint(ranges, device.info().plain_alignment, "allocations");
  for (Held<void*>& block : blocks) block.release();
}

void too_large_an_allocation_is_out_of_memory(Device& device) {
  require_safe_to_overask(device);
  const Result<void*> address = device.allocate(kMaxRequestBytes);
  if (address) (void)device.deallocate(*address, kMaxRequestBytes);
  expect_error(address, ErrorCode::kOutOfMemory, "allocating 128 TiB");
  allocate(device, at_most_largest(device, kMiB)).release();
}

void freed_memory_returns_to_the_device(Device& device) {
  const std::size_t total = device.info().total_bytes;
  expect(require_free_bytes(device) <= total || total == 0, "more is free than the device has");
  const std::size_t size = at_most_largest(device, 4 * kMiB);
  // Another process may take memory meanwhile, but hardly on every attempt.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::size_t before = must(device.free_bytes(), "free_bytes");
    for (int round = 0; round < 8; ++round) allocate(device, size).release();
    if (must(device.free_bytes(), "free_bytes") + 4 * size > before) return;
  }
  expect(false, "free memory keeps falling although every allocation is freed");
}

void allocations_keep_their_contents(Device& device) {
  require_copies(device);
  std::vector<Held<void*>> blocks;
  const std::vector<std::size_t> sizes = sizes_for(device);
  unsigned seed = 0;
  for (const std::size_t size : sizes) {
    write(device, *blocks.emplace_back(allocate(device, size)), pattern(size, seed++));
  }
  for (seed = 0; seed < blocks.size(); ++seed) {
    expect_contents(device, *blocks[seed], pattern(sizes[seed], seed), "after writing them all");
  }
}

void copies_and_fills_touch_only_their_bytes(Device& device) {
  require_copies(device);
  Bytes wanted = pattern(8 * kKiB, 1);
  const Held<void*> block = allocate(device, wanted.size());
  const Held<void*> other = allocate(device, wanted.size());
  write(device, *block, wanted);

  const Bytes patch = pattern(1001, 2);
  write(device, offset(*block, 13), patch);
  std::copy(patch.begin(), patch.end(), wanted.begin() + 13);
  expect_contents(device, *block, wanted, "after a copy to an odd offset");
  expect_contents(device, offset(*block, 13), patch, "in a copy from an odd offset");

  must(device.fill(offset(*block, 2051), 0xa5, 777, std::nullopt), "fill");
  std::fill_n(wanted.begin() + 2051, 777, 0xa5);
  expect_contents(device, *block, wanted, "after a fill at an odd offset");

  write(device, offset(*other, 3), patch);
  must(device.copy(offset(*block, 5001), offset(*other, 3), patch.size(), CopyKind::kDeviceToDevice,
                   std::nullopt),
       "copying within the device");
  std::copy(patch.begin(), patch.end(), wanted.begin() + 5001);
  expect_contents(device, *block, wanted, "after a copy within the device");
}

void the_host_can_use_the_addresses(Device& device) {
  require(device.info().host_accessible, "the device's addresses are not the host's");
  const Bytes wanted = pattern(at_most_largest(device, 64 * kKiB + 1), 3);
  const Held<void*> block = allocate(device, wanted.size());
  std::memcpy(*block, wanted.data(), wanted.size());
  if (!device.info().has_copies) return;
  expect_contents(device, *block, wanted, "after the host wrote");
  must(device.fill(*block, 9, wanted.size(), std::nullopt), "fill");
  expect(std::memcmp(*block, Bytes(wanted.size(), 9).data(), wanted.size()) == 0,
         "the host does not see what the device wrote");
}

void reservations_are_aligned_and_disjoint(Device& device) {
  const std::size_t page = require_pages(device);
  std::vector<Held<void*>> reservations;
  std::multimap<std::uintptr_t, std::size_t> ranges;
  for (const std::size_t pages : {1, 3, 1, 16}) {
    ranges.emplace(number(*reservations.emplace_back(reserve(device, pages * page))), pages * page);
  }
  expect_disjoint(ranges, page, "reservations");
  for (Held<void*>& reservation : reservations) reservation.release();
}

void too_large_a_handle_is_out_of_memory(Device& device) {
  const std::size_t page = require_pages(device);
  require_safe_to_overask(device);
  const Result<PhysicalHandle> handle = device.create_handle(kMaxRequestBytes / page * page);
  if (handle) (void)device.release_handle(*handle);
  expect_error(handle, ErrorCode::kOutOfMemory, "creating a handle of 128 TiB");
  create_handle(device, page).release();
}

void adjacent_mappings_are_one_range(Device& device) {
  const std::size_t page = require_pages(device);
  const Held<void*> reservation = reserve(device, 5 * page);
  const Held<PhysicalHandle> first = create_handle(device, page);
  const Held<PhysicalHandle> second = create_handle(device, 2 * page);
  const Held<PhysicalHandle> third = create_handle(device, page);
  void* const start = offset(*reservation, page);
  std::vector<Held<void*>> together = map(device, start, {*first, *second});
  std::vector<Held<void*>> later = map(device, offset(start, 3 * page), {*third});
  const Bytes wanted = pattern(4 * page, 4);
  const bool copies = device.info().has_copies;
  if (copies) write(device, start, wanted);
  if (copies) expect_contents(device, start, wanted, "across three mappings");
  together[1].release();
  if (!copies) return;
  const auto part = [&](std::size_t from) { return Bytes(&wanted[from], &wanted[from] + page); };
  expect_contents(device, start, part(0), "after the next handle was unmapped");
  expect_contents(device, *later[0], part(3 * page), "after the handle before was unmapped");
}

void handles_and_addresses_can_be_paired_anew(Device& device) {
  const std::size_t page = require_pages(device);
  Held<void*> reservation = reserve(device, 2 * page);
  Held<PhysicalHandle> first = create_handle(device, page);
  Held<PhysicalHandle> second = create_handle(device, page);
  std::vector<PhysicalHandle> order{*first, *second};
  for (unsigned round = 0; round < 3; ++round, std::swap(order[0], order[1])) {
    std::vector<Held<void*>> mappings = map(device, *reservation, order);
    if (device.info().has_copies) {
      write(device, *reservation, pattern(2 * page, round));
      expect_contents(device, *reservation, pattern(2 * page, round), "after handles moved");
    }
    for (Held<void*>& mapping : mappings) mapping.release();
  }
  first.release();
  second.release();
  reservation.release();
}

void a_handles_addresses_show_the_same_bytes(Device& device) {
  const std::size_t page = require_second_addresses(device);
  const Held<void*> home = reserve(device, 3 * page);
  const Held<void*> view = reserve(device, 4 * page);
  const Held<PhysicalHandle> small = create_handle(device, page);
  const Held<PhysicalHandle> large = create_handle(device, 2 * page);
  const std::vector<Held<void*>> at_home = map(device, *home, {*small, *large});
  const bool copies = device.info().has_copies;
  Bytes wanted = pattern(3 * page, 5);
  if (copies) write(device, *home, wanted);
  const std::vector<Held<void*>> in_view = map(device, *view, {*large, *small, *small});
  if (!copies) return;
  expect_contents(device, *home, wanted, "after the handles were mapped again");
  std::rotate(wanted.begin(), wanted.begin() + page, wanted.end());
  expect_contents(device, *view, wanted, "at the second addresses");

  wanted = pattern(3 * page, 6);
  write(device, *view, wanted);
  std::rotate(wanted.begin(), wanted.begin() + 2 * page, wanted.end());
  expect_contents(device, *home, wanted, "after a write to the second addresses");
  wanted.resize(page);
  expect_contents(device, *in_view[2], wanted, "at a third address");
}

void contents_outlive_either_address_of_a_handle(Device& device) {
  const std::size_t page = require_second_addresses(device);
  const bool copies = device.info().has_copies;
  for (const unsigned going : {0, 1}) {
    Held<void*> reservation = reserve(device, 2 * page);
    Held<PhysicalHandle> handle = create_handle(device, page);
    std::vector<Held<void*>> older = map(device, *reservation, {*handle});
    std::vector<Held<void*>> newer = map(device, offset(*reservation, page), {*handle});
    Held<void*>& first_to_go = (going == 0 ? older : newer)[0];
    Held<void*>& last_to_go = (going == 0 ? newer : older)[0];
    if (copies) write(device, *first_to_go, pattern(page, going));
    first_to_go.release();
    if (copies) {
      expect_contents(device, *last_to_go, pattern(page, going),
                      going == 0 ? "after the older address was unmapped"
                                 : "after the newer address was unmapped");
    }
    last_to_go.release();
    handle.release();
    reservation.release();
  }
}

constexpr Check kMemoryChecks[] = {
    {"describes itself", describes_itself},
    {"missing abilities are unsupported", missing_abilities_are_unsupported},
    {"allocations are aligned and disjoint", allocations_are_aligned_and_disjoint},
    {"too large an allocation is out of memory", too_large_an_allocation_is_out_of_memory},
    {"freed memory returns to the device", freed_memory_returns_to_the_device},
    {"allocations keep their contents", allocations_keep_their_contents},
    {"copies and fills touch only their bytes", copies_and_fills_touch_only_their_bytes},
    {"the host can use the addresses", the_host_can_use_the_addresses},
    {"reservations are aligned and disjoint", reservations_are_aligned_and_disjoint},
    {"too large a handle is out of memory", too_large_a_handle_is_out_of_memory},
    {"adjacent mappings are one range", adjacent_mappings_are_one_range},
    {"handles and addresses can be paired anew", handles_and_addresses_can_be_paired_anew},
    {"a handle's addresses show the same bytes", a_handles_addresses_show_the_same_bytes},
    {"contents outlive either address of a handle", contents_outlive_either_address_of_a_handle},
};

}  // namespace

std::span<const Check> memory_checks() { return kMemoryChecks; }

}  // namespace snugfit::conformance
