// The remote plug-in, making every statement that it can, with the fault that $FAULT names.
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <map>
#include <string>

#include "remote_plugin.hpp"
#include "snugfit/bytes.hpp"

namespace {

using snugfit::kMiB;
using Table = snugfit_plugin;

const Table& sound = remote::table();
const pid_t loader = getpid();

void claim_to_survive_fork(Table& table) { table.flags |= SNUGFIT_PLUGIN_SURVIVES_FORK; }
void drop_pages(Table& table) {
  table.page_bytes = [](void*) { return 0UL; };
}

template <snugfit_copy_kind kind>
void let_copies_jump(Table& table) {
  table.copy = [](void* device, void* to, const void* from, size_t bytes, snugfit_copy_kind given,
                  void* const* stream) {
    return sound.copy(device, to, from, bytes, given, given == kind ? nullptr : stream);
  };
}

/// Host memory without end, which ends the process if more than 64 MiB is taken.
void make_bottomless(Table& table) {
  static std::atomic<size_t> held{0};
  table = {SNUGFIT_PLUGIN_HEADER, .name = "bottomless", .memory_type = SNUGFIT_MEMORY_DEVICE};
  table.allocate = [](void*, size_t bytes, size_t alignment, void** address) -> snugfit_status {
    if (bytes >= snugfit::kMaxRequestBytes) return SNUGFIT_OUT_OF_MEMORY;
    if ((held += bytes) > 64 * kMiB) std::abort();
    return posix_memalign(address, alignment, bytes) == 0 ? SNUGFIT_OK : SNUGFIT_OUT_OF_MEMORY;
  };
  table.deallocate = [](void*, void* address, size_t bytes) -> snugfit_status {
    std::free(address);
    held -= bytes;
    return SNUGFIT_OK;
  };
  table.largest_allocation_bytes = [](void*) { return snugfit::kMaxRequestBytes / 2; };
}

// clang-format off
const std::map<std::string, void (*)(Table&)> kFaults = {
    // These are sound.
    {"none", [](Table&) {}},
    {"survives_fork", [](Table& table) { claim_to_survive_fork(table), drop_pages(table); }},
    {"one_page_at_most", [](Table& table) { table.largest_allocation_bytes = sound.page_bytes; }},
    {"bottomless", make_bottomless},

    {"leaks_handles", [](Table& table) {
      table.release_handle = [](auto...) -> snugfit_status { return SNUGFIT_OK; }; }},
    {"leaks_handles_unseen", [](Table& table) {
      table.release_handle = [](auto...) -> snugfit_status { return SNUGFIT_OK; };
      table.memory_usage = nullptr; }},
    {"leaks_allocations_unseen", [](Table& table) {
      table.deallocate = [](auto...) -> snugfit_status { return SNUGFIT_OK; };
      table.memory_usage = nullptr; }},
    {"wrong_error_when_full", [](Table& table) {
      table.allocate = [](auto... arguments) -> snugfit_status {
        return sound.allocate(arguments...) == SNUGFIT_OK ? SNUGFIT_OK : SNUGFIT_DEVICE_ERROR; }; }},
    {"counts_nothing", [](Table& table) {
      table.memory_usage = [](void*, size_t* free, size_t* total) -> snugfit_status {
        *free = *total = 32 * kMiB;
        return SNUGFIT_OK; }; }},
    {"never_unmaps", [](Table& table) {
      table.unmap = [](auto...) -> snugfit_status { return SNUGFIT_OK; }; }},
    {"fills_jump", [](Table& table) {
      table.fill = [](void* device, void* to, uint8_t value, size_t bytes, void* const*) {
        return sound.fill(device, to, value, bytes, nullptr); }; }},
    {"small_fills_jump", [](Table& table) {
      table.fill = [](void* device, void* to, uint8_t value, size_t bytes, void* const* stream) {
        return sound.fill(device, to, value, bytes, bytes < 64 ? nullptr : stream); }; }},
    {"uploads_jump", let_copies_jump<SNUGFIT_COPY_HOST_TO_DEVICE>},
    {"downloads_jump", let_copies_jump<SNUGFIT_COPY_DEVICE_TO_HOST>},
    {"inner_copies_jump", let_copies_jump<SNUGFIT_COPY_DEVICE_TO_DEVICE>},
    {"shares_pages_with_child", claim_to_survive_fork},
    {"hangs_in_child", [](Table& table) {
      claim_to_survive_fork(table), drop_pages(table);
      table.synchronize_event = [](auto... arguments) {
        while (getpid() != loader) pause();
        return sound.synchronize_event(arguments...); }; }},
    {"crashes_in_child", [](Table& table) {
      claim_to_survive_fork(table), drop_pages(table);
      table.allocate = [](auto... arguments) {
        if (getpid() != loader) raise(SIGKILL);
        return sound.allocate(arguments...); }; }},
    {"overstates_alignment", [](Table& table) {
      table.block_alignment = sound.page_bytes;
      table.allocate = [](void* device, size_t bytes, size_t alignment, void** address) {
        const snugfit_status status = sound.allocate(device, bytes, alignment, address);
        if (status == SNUGFIT_OK) *address = static_cast<char*>(*address) + 256;
        return status; }; }},
    {"overstates_largest_allocation", [](Table& table) {
      table.allocate = [](void* device, size_t bytes, size_t alignment, void** address) {
        return bytes > 6 * kMiB ? SNUGFIT_OUT_OF_MEMORY
                                : sound.allocate(device, bytes, alignment, address); }; }},
    {"overstates_largest_handle", [](Table& table) {
      table.create_handle = [](void* device, size_t bytes, uint64_t* handle) {
        return bytes > 6 * kMiB ? SNUGFIT_OUT_OF_MEMORY
                                : sound.create_handle(device, bytes, handle); }; }},
    {"second_device_never_waits", [](Table& table) {
      table.wait_event = [](void* device, void* stream, void* event) -> snugfit_status {
        return *static_cast<int*>(device) == 1 ? SNUGFIT_OK
                                               : sound.wait_event(device, stream, event); }; }},
};
// clang-format on

}  // namespace

const snugfit_plugin* snugfit_get_plugin() {
  static const Table table = [] {
    Table made = sound;
    made.flags |= SNUGFIT_PLUGIN_SHARES_EVENTS;
    made.allocate_pinned = nullptr;
    made.deallocate_pinned = nullptr;
    made.block_alignment = [](void*) { return 4096UL; };
    made.largest_allocation_bytes = [](void*) { return 16 * kMiB; };
    kFaults.at(std::getenv("FAULT"))(made);
    return made;
  }();
  return &table;
}
