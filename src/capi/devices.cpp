#include <optional>

#include "capi/handles.hpp"
#include "snugfit/cuda_device.hpp"
#include "snugfit/opencl_device.hpp"
#include "snugfit/plugin_device.hpp"

using namespace snugfit;
using namespace snugfit::detail;

namespace {

using OpenedDevice = Result<std::shared_ptr<Device>>;

std::uint32_t flags_of(const DeviceInfo& info) {
  return (info.host_accessible ? SNUGFIT_DEVICE_HOST_ACCESSIBLE : 0) |
         (info.has_copies ? SNUGFIT_DEVICE_HAS_COPIES : 0) |
         (info.has_streams ? SNUGFIT_DEVICE_HAS_STREAMS : 0) |
         (info.prefers_direct ? SNUGFIT_DEVICE_PREFERS_DIRECT : 0) |
         (info.maps_handles_twice ? SNUGFIT_DEVICE_MAPS_TWICE : 0);
}

/// A driver would crash on another driver's stream, and take another GPU's legacy handle for its
/// own.
Result<std::optional<NativeStream>> native_for(const Device& device, const snugfit_stream* stream) {
  if (stream == nullptr) return std::nullopt;
  const DeviceInfo& owner = stream->stream.device()->info();
  if (owner.backend == device.info().backend && owner.ordinal == device.info().ordinal) {
    return stream->stream.native();
  }
  return Error(ErrorCode::kInvalidArgument,
               "a stream of " + owner.name + " cannot work on device " + device.info().name);
}

}  // namespace

snugfit_status snugfit_device_open(const char* name, snugfit_device** device) {
  return make_handle(device, [&]() -> OpenedDevice {
    SNUGFIT_REQUIRE(name);
    return open_device(name);
  });
}

snugfit_status snugfit_device_open_plugin(const snugfit_plugin* table, int32_t ordinal,
                                          snugfit_device** device) {
  return make_handle(device, [&]() -> OpenedDevice {
    SNUGFIT_REQUIRE(table);
    return open_plugin_device(*table, {.ordinal = ordinal});
  });
}

snugfit_status snugfit_device_open_opencl(void* context, int32_t ordinal, snugfit_device** device) {
  return make_handle(device, [&]() -> Result<std::shared_ptr<OpenClDevice>> {
    SNUGFIT_REQUIRE(context);
    return OpenClDevice::open({.ordinal = ordinal, .context = context});
  });
}

void snugfit_device_destroy(snugfit_device* device) { delete device; }

snugfit_status snugfit_device_get_info(const snugfit_device* device, snugfit_device_info* info) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(device);
    SNUGFIT_REQUIRE(info);
    const DeviceInfo& facts = device->device->info();
    snugfit_device_info ours{.name = facts.name.c_str(),
                             .description = facts.description.c_str(),
                             .memory_type = static_cast<snugfit_memory_type>(facts.memory_type),
                             .flags = flags_of(facts),
                             .total_bytes = facts.total_bytes,
                             .page_bytes = facts.page_bytes,
                             .block_alignment = facts.block_alignment,
                             .largest_allocation_bytes = facts.largest_allocation_bytes};
    if (const auto* opencl = dynamic_cast<const OpenClDevice*>(device->device.get())) {
      ours.native_context = opencl->context();
      ours.native_device = opencl->device_id();
    } else if (const auto* cuda = dynamic_cast<const CudaDevice*>(device->device.get())) {
      ours.native_context = cuda->context();
    }
    return write_struct(ours, info);
  });
}

snugfit_status snugfit_device_get_free_bytes(const snugfit_device* device, size_t* bytes) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(device);
    SNUGFIT_REQUIRE(bytes);
    return deliver(device->device->free_bytes(), bytes);
  });
}

snugfit_status snugfit_device_copy(const snugfit_device* device, void* to, const void* from,
                                   size_t bytes, snugfit_copy_kind kind,
                                   const snugfit_stream* stream) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(device);
    if (kind < SNUGFIT_COPY_HOST_TO_DEVICE || kind > SNUGFIT_COPY_DEVICE_TO_DEVICE) {
      return Error(ErrorCode::kInvalidArgument, std::to_string(kind) + " is no kind of copy");
    }
    if (bytes == 0) return {};
    SNUGFIT_REQUIRE(to);
    SNUGFIT_REQUIRE(from);
    const auto native = native_for(*device->device, stream);
    if (!native) return native.error();
    return device->device->copy(to, from, bytes, static_cast<CopyKind>(kind), *native);
  });
}

snugfit_status snugfit_device_fill(const snugfit_device* device, void* to, uint8_t value,
                                   size_t bytes, const snugfit_stream* stream) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(device);
    if (bytes == 0) return {};
    SNUGFIT_REQUIRE(to);
    const auto native = native_for(*device->device, stream);
    if (!native) return native.error();
    return device->device->fill(to, value, bytes, *native);
  });
}

snugfit_status snugfit_stream_create(const snugfit_device* device, snugfit_stream** stream) {
  return make_handle(stream, [&]() -> Result<Stream> {
    SNUGFIT_REQUIRE(device);
    return Stream::create(device->device);
  });
}

snugfit_status snugfit_stream_borrow(const snugfit_device* device, void* native,
                                     snugfit_stream** stream) {
  return make_handle(stream, [&]() -> Result<Stream> {
    SNUGFIT_REQUIRE(device);
    return Stream::borrow(device->device, native);
  });
}

void snugfit_stream_destroy(snugfit_stream* stream) { delete stream; }

snugfit_status snugfit_stream_get_native(const snugfit_stream* stream, void** native) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(stream);
    SNUGFIT_REQUIRE(native);
    *native = stream->stream.native();
    return {};
  });
}

snugfit_status snugfit_stream_synchronize(const snugfit_stream* stream) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(stream);
    return stream->stream.synchronize();
  });
}

snugfit_status snugfit_stream_wait_for(const snugfit_stream* stream, const snugfit_stream* other) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(stream);
    SNUGFIT_REQUIRE(other);
    return stream->stream.wait_for(other->stream);
  });
}
