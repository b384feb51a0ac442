// The host device and SharedPages do the work, and are strict about sizes and mappings.
#include "remote_plugin.hpp"

#include <future>

#include "shared_pages.hpp"
#include "snugfit/host_device.hpp"

namespace {

using snugfit::Result;
using snugfit::Status;

constexpr std::size_t kPageBytes = 64 * snugfit::kKiB;
// With this bit set an address is not canonical, so the host dies if it touches one.
constexpr std::uintptr_t kRemoteBit = std::uintptr_t{1} << 55;

const auto host =
    snugfit::HostDevice::create(
        {.page_bytes = kPageBytes, .huge_pages = false, .capacity_bytes = snugfit::kGiB})
        .value();
remote::SharedPages pages(*host);
std::atomic<int> devices{0};
std::atomic<int> resources{0};
thread_local std::string last_error;

/// Turns a remote address into a local one, and back.
void* flip(const void* address) {
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(address) ^ kRemoteBit);
}

snugfit_status status_of(const Status& status, int resources_gained = 0) {
  if (!status) {
    last_error = status.error().message();
    return static_cast<snugfit_status>(status.error().code());
  }
  resources += resources_gained;
  return SNUGFIT_OK;
}

template <typename T, typename Out>
snugfit_status deliver(const Result<T>& result, Out* out, int resources_gained = 0) {
  if (result) *out = *result;
  return status_of(result ? Status() : result.error(), resources_gained);
}

snugfit_status deliver_remote(const Result<void*>& local, void** out) {
  return deliver(local ? Result<void*>(flip(*local)) : local, out, 1);
}

std::optional<void*> queue_of(void* const* stream) {
  return stream != nullptr ? std::optional(*stream) : std::nullopt;
}

snugfit_status open_device(int32_t ordinal, void** device) {
  if (ordinal > 1) {
    last_error = "the board has two chips";
    return SNUGFIT_NOT_FOUND;
  }
  *device = new int(ordinal);
  ++devices;
  return SNUGFIT_OK;
}

void close_device(void* device) {
  delete static_cast<int*>(device);
  --devices;
}

snugfit_status memory_usage(void*, size_t* free_bytes, size_t* total_bytes) {
  *total_bytes = host->info().total_bytes;
  const snugfit_status status = deliver(host->free_bytes(), free_bytes);
  *free_bytes -= std::min(*free_bytes, pages.used_bytes());
  return status;
}

snugfit_status copy(void*, void* to, const void* from, size_t bytes, snugfit_copy_kind kind,
                    void* const* stream) {
  return status_of(host->copy(kind == SNUGFIT_COPY_DEVICE_TO_HOST ? to : flip(to),
                              kind == SNUGFIT_COPY_HOST_TO_DEVICE ? from : flip(from), bytes,
                              static_cast<snugfit::CopyKind>(kind), queue_of(stream)));
}

snugfit_status create_handle(void*, size_t bytes, uint64_t* handle) {
  const auto made = pages.create_handle(bytes);
  return deliver(made ? Result<uint64_t>(made->value) : made.error(), handle, 1);
}

// clang-format off
constexpr snugfit_plugin kTable = {
    SNUGFIT_PLUGIN_HEADER,
    .name = "remote",
    .memory_type = SNUGFIT_MEMORY_DEVICE,
    .flags = SNUGFIT_PLUGIN_MAPS_TWICE,
    .allocate = [](void*, size_t bytes, size_t, void** address) {
      return deliver_remote(host->allocate(bytes), address); },
    .deallocate = [](void*, void* address, size_t bytes) {
      return status_of(host->deallocate(flip(address), bytes), -1); },
    .open = open_device,
    .close = close_device,
    .last_error = [] { return last_error.c_str(); },
    .memory_usage = memory_usage,
    .copy = copy,
    .fill = [](void*, void* to, uint8_t value, size_t bytes, void* const* stream) {
      return status_of(host->fill(flip(to), value, bytes, queue_of(stream))); },
    .allocate_pinned = [](void*, size_t bytes, size_t, void** address) {
      return deliver(host->allocate(bytes), address, 1); },
    .deallocate_pinned = [](void*, void* address, size_t bytes) {
      return status_of(host->deallocate(address, bytes), -1); },
    .page_bytes = [](void*) { return kPageBytes; },
    .reserve = [](void*, size_t bytes, void** address) {
      return deliver_remote(pages.reserve(bytes), address); },
    .unreserve = [](void*, void* address, size_t bytes) {
      return status_of(pages.unreserve(flip(address), bytes), -1); },
    .create_handle = create_handle,
    .release_handle = [](void*, uint64_t handle, size_t bytes) {
      return status_of(pages.release_handle({handle, bytes}), -1); },
    .map = [](void*, void* address, uint64_t handle, size_t bytes) {
      return status_of(pages.map(flip(address), {handle, bytes})); },
    .unmap = [](void*, void* address, uint64_t handle, size_t bytes) {
      return status_of(pages.unmap(flip(address), {handle, bytes})); },
    .create_stream = [](void*, void** stream) { return deliver(host->create_stream(), stream); },
    .destroy_stream = [](void*, void* stream) { return status_of(host->destroy_stream(stream)); },
    .stream_idle = [](void*, void* stream, int32_t* idle) {
      return deliver(host->stream_idle(stream), idle); },
    .record_event = [](void*, void* stream, void** event) {
      return deliver(host->record_event(stream), event, 1); },
    .event_done = [](void*, void* event, int32_t* done) {
      return deliver(host->event_done(event), done); },
    .wait_event = [](void*, void* stream, void* event) {
      return status_of(host->wait_event(stream, event)); },
    .synchronize_event = [](void*, void* event) {
      return status_of(host->synchronize_event(event)); },
    .release_event = [](void*, void* event) {
      host->release_event(event);
      --resources; },
};
// clang-format on

}  // namespace

const snugfit_plugin* snugfit_get_plugin() { return &kTable; }
const snugfit_plugin& remote::table() { return kTable; }

std::function<void()> remote::stall(void* stream) {
  const auto gate = std::make_shared<std::promise<void>>();
  (void)host->enqueue(stream, [opened = gate->get_future().share()] { opened.wait(); });
  return [gate] { gate->set_value(); };
}

int remote::open_devices() { return devices; }
int remote::resources_in_use() { return resources; }
