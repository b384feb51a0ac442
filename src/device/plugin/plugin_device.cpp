#include "snugfit/plugin_device.hpp"

#include <cstring>

#include "core/address.hpp"
#include "core/text.hpp"
#include "device/plugin/connection.hpp"
#include "device/plugin/sizes.hpp"
#include "device/shared_library.hpp"

namespace snugfit {
namespace {

using detail::PluginConnection;

// A plug-in function's name, for errors, and then the function.
#define FUNCTION(name) #name, plugin_->table().name

/// Without streams there is nothing to order a copy with, so the host can make it.
bool copies_on_host(const snugfit_plugin& table) {
  return table.copy == nullptr && table.create_stream == nullptr &&
         (table.flags & SNUGFIT_PLUGIN_HOST_ACCESSIBLE) != 0;
}

class PluginDevice final : public Device {
 public:
  PluginDevice(DeviceInfo info, std::unique_ptr<PluginConnection> plugin, bool pinned)
      : Device(std::move(info)), plugin_(std::move(plugin)), pinned_(pinned) {}

  Result<std::size_t> free_bytes() override {
    if (pinned_) return Device::free_bytes();
    std::size_t free = 0;
    std::size_t total = 0;
    SNUGFIT_TRY(plugin_->call(FUNCTION(memory_usage), &free, &total));
    return free;
  }

  Result<void*> reserve(std::size_t bytes) override {
    if (!maps_pages()) return Device::reserve(bytes);
    void* address = nullptr;
    SNUGFIT_TRY(plugin_->call(FUNCTION(reserve), bytes, &address));
    return accept("reserve", address, info().page_bytes, [&] { return unreserve(address, bytes); });
  }

  Status unreserve(void* address, std::size_t bytes) override {
    if (!maps_pages()) return Device::unreserve(address, bytes);
    return plugin_->release(FUNCTION(unreserve), address, bytes);
  }

  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    if (!maps_pages()) return Device::create_handle(bytes);
    SNUGFIT_TRY(check_not_too_large(bytes));
    PhysicalHandle handle{0, bytes};
    SNUGFIT_TRY(plugin_->call(FUNCTION(create_handle), bytes, &handle.value));
    return handle;
  }

  Status release_handle(PhysicalHandle handle) override {
    if (!maps_pages()) return Device::release_handle(handle);
    return plugin_->release(FUNCTION(release_handle), handle.value, handle.bytes);
  }

  Result<NativeStream> create_stream() override {
    NativeStream stream = nullptr;
    SNUGFIT_TRY(plugin_->call(FUNCTION(create_stream), &stream));
    return stream;
  }

  Status destroy_stream(NativeStream stream) override {
    return plugin_->release(FUNCTION(destroy_stream), stream);
  }

  Result<bool> stream_idle(NativeStream stream) override {
    std::int32_t idle = 0;
    SNUGFIT_TRY(plugin_->call(FUNCTION(stream_idle), stream, &idle));
    return idle != 0;
  }

  Status synchronize_stream(NativeStream stream) override {
    const Result<NativeEvent> event = record_event(stream);
    if (!event) return event.error();
    const detail::ScopeExit release([&] { release_event(*event); });
    return synchronize_event(*event);
  }

  Result<NativeEvent> record_event(NativeStream stream) override {
    NativeEvent event = nullptr;
    SNUGFIT_TRY(plugin_->call(FUNCTION(record_event), stream, &event));
    return event;
  }

  Result<bool> event_done(NativeEvent event) override {
    std::int32_t done = 0;
    SNUGFIT_TRY(plugin_->call(FUNCTION(event_done), event, &done));
    return done != 0;
  }

  Status wait_event(NativeStream stream, NativeEvent event) override {
    return plugin_->call(FUNCTION(wait_event), stream, event);
  }

  Status synchronize_event(NativeEvent event) override {
    return plugin_->call(FUNCTION(synchronize_event), event);
  }

  void release_event(NativeEvent event) noexcept override { plugin_->release_event(event); }

  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override {
    if (bytes == 0 && info().has_copies) return {};
    if (!stream && host_can_copy()) return on_host([&] { std::memcpy(to, from, bytes); });
    if (pinned_) return Device::copy(to, from, bytes, kind, stream);
    return plugin_->call(FUNCTION(copy), to, from, bytes, static_cast<snugfit_copy_kind>(kind),
                         stream ? &*stream : nullptr);
  }

  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override {
    if (bytes == 0 && info().has_copies) return {};
    if (!stream && host_can_copy()) return on_host([&] { std::memset(to, value, bytes); });
    if (pinned_) return Device::fill(to, value, bytes, stream);
    return plugin_->call(FUNCTION(fill), to, value, bytes, stream ? &*stream : nullptr);
  }

 private:
  bool maps_pages() const { return info().page_bytes != 0; }
  bool host_can_copy() const {
    return pinned_ ? info().has_copies : copies_on_host(plugin_->table());
  }

  template <typename Work>
  Status on_host(Work work) const {
    SNUGFIT_TRY(plugin_->check_callable());
    work();
    return {};
  }

  /// An address from the plug-in, which is given back if it is misaligned.
  template <typename GiveBack>
  Result<void*> accept(const char* what, void* address, std::size_t alignment,
                       GiveBack give_back) const {
    if (address == nullptr) return plugin_->blame(ErrorCode::kOutOfMemory, what, "returned null");
    if (detail::to_address(address) % alignment == 0) return address;
    (void)give_back();
    return plugin_->blame(ErrorCode::kDeviceError, what,
                          "returned the misaligned address " + detail::format_address(address) +
                              "; it must be a multiple of " + std::to_string(alignment));
  }

  Result<void*> do_allocate(std::size_t bytes) override {
    const std::size_t alignment = info().plain_alignment;
    void* address = nullptr;
    SNUGFIT_TRY(pinned_ ? plugin_->call(FUNCTION(allocate_pinned), bytes, alignment, &address)
                        : plugin_->call(FUNCTION(allocate), bytes, alignment, &address));
    return accept(pinned_ ? "allocate_pinned" : "allocate", address, alignment,
                  [&] { return do_deallocate(address, bytes); });
  }

  Status do_deallocate(void* address, std::size_t bytes) override {
    return pinned_ ? plugin_->release(FUNCTION(deallocate_pinned), address, bytes)
                   : plugin_->release(FUNCTION(deallocate), address, bytes);
  }

  Status do_map(void* address, PhysicalHandle handle) override {
    if (!maps_pages()) return Device::do_map(address, handle);
    return plugin_->call(FUNCTION(map), address, handle.value, handle.bytes);
  }

  Status do_unmap(void* address, PhysicalHandle handle) override {
    if (!maps_pages()) return Device::do_unmap(address, handle);
    return plugin_->release(FUNCTION(unmap), address, handle.value, handle.bytes);
  }

  const std::unique_ptr<PluginConnection> plugin_;
  const bool pinned_;
};

#undef FUNCTION

Status describe_pinned_memory(const PluginConnection& plugin, DeviceInfo& info) {
  if (plugin.table().allocate_pinned == nullptr) {
    return Error(ErrorCode::kUnsupported, "device " + info.name + " has no pinned host memory");
  }
  info.name += ":pinned";
  info.memory_type = MemoryType::kPinnedHost;
  info.host_accessible = true;
  // The plug-in's own copies take its device's addresses, so none can be queued here.
  info.has_copies = !info.has_streams;
  return {};
}

Status describe_own_memory(const PluginConnection& plugin, DeviceInfo& info) {
  const snugfit_plugin& table = plugin.table();
  info.memory_type = static_cast<MemoryType>(table.memory_type);
  info.host_accessible = (table.flags & SNUGFIT_PLUGIN_HOST_ACCESSIBLE) != 0;
  info.prefers_direct = (table.flags & SNUGFIT_PLUGIN_PREFERS_DIRECT) != 0;
  info.has_copies = table.copy != nullptr || copies_on_host(table);
  SNUGFIT_TRY(detail::read_plugin_sizes(plugin, info));
  info.maps_handles_twice = info.page_bytes != 0 && (table.flags & SNUGFIT_PLUGIN_MAPS_TWICE) != 0;
  if (table.memory_usage == nullptr) return {};
  std::size_t free = 0;
  return plugin.call("memory_usage", table.memory_usage, &free, &info.total_bytes);
}

Result<std::shared_ptr<Device>> open_table(const snugfit_plugin& table,
                                           const PluginOptions& options,
                                           const std::string& source) {
  auto opened = PluginConnection::open(table, options.ordinal, source);
  if (!opened) return opened.error();
  const PluginConnection& plugin = **opened;
  DeviceInfo info;
  info.name = plugin.name();
  info.description = source;
  info.backend = "plugin@" + detail::format_address(plugin.event_scope());
  info.ordinal = options.ordinal;
  info.has_streams = plugin.table().create_stream != nullptr;
  info.survives_fork = (plugin.table().flags & SNUGFIT_PLUGIN_SURVIVES_FORK) != 0;
  SNUGFIT_TRY(options.pinned_host ? describe_pinned_memory(plugin, info)
                                  : describe_own_memory(plugin, info));
  return std::make_shared<PluginDevice>(std::move(info), std::move(*opened), options.pinned_host);
}

}  // namespace

Result<std::shared_ptr<Device>> open_plugin_device(const std::string& path,
                                                   const PluginOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<Device>> {
    const auto library = detail::SharedLibrary::load(path, "plug-in");
    if (!library) return library.error();
    const std::string quoted = detail::quoted_path(path);
    decltype(snugfit_get_plugin)* get_plugin = nullptr;
    if (!library->find("snugfit_get_plugin", get_plugin)) {
      return Error(ErrorCode::kMalformedInput,
                   quoted + " is no snugfit plug-in: it does not export snugfit_get_plugin()");
    }
    const snugfit_plugin* table = get_plugin();
    if (table == nullptr) {
      return Error(ErrorCode::kMalformedInput, "snugfit_get_plugin() of " + quoted + " gave null");
    }
    return open_table(*table, options, "the plug-in " + quoted);
  });
}

Result<std::shared_ptr<Device>> open_plugin_device(const snugfit_plugin& table,
                                                   const PluginOptions& options) noexcept {
  return detail::catching([&] { return open_table(table, options, "the linked plug-in"); });
}

}  // namespace snugfit
