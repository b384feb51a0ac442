#pragma once

#include <memory>

#include "snugfit/device.hpp"

namespace snugfit::test {

/// Passes every call on to another device. Tests override a call to make it misbehave or stall.
class ForwardingDevice : public Device {
 public:
  explicit ForwardingDevice(const std::shared_ptr<Device>& inner)
      : ForwardingDevice(inner, inner->info()) {}
  ForwardingDevice(std::shared_ptr<Device> inner, DeviceInfo info)
      : Device(std::move(info)), inner_(std::move(inner)) {}

  Result<std::size_t> free_bytes() override { return inner_->free_bytes(); }
  Result<void*> reserve(std::size_t bytes) override { return inner_->reserve(bytes); }
  Status unreserve(void* at, std::size_t bytes) override { return inner_->unreserve(at, bytes); }
  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    return inner_->create_handle(bytes);
  }
  Status release_handle(PhysicalHandle handle) override { return inner_->release_handle(handle); }
  Result<NativeStream> create_stream() override { return inner_->create_stream(); }
  Status destroy_stream(NativeStream stream) override { return inner_->destroy_stream(stream); }
  Result<bool> stream_idle(NativeStream stream) override { return inner_->stream_idle(stream); }
  Status synchronize_stream(NativeStream stream) override {
    return inner_->synchronize_stream(stream);
  }
  bool is_default_stream(NativeStream stream) const noexcept override {
    return inner_->is_default_stream(stream);
  }
  bool can_synchronize() const noexcept override { return inner_->can_synchronize(); }
  Result<NativeEvent> record_event(NativeStream stream) override {
    return inner_->record_event(stream);
  }
  Result<bool> event_done(NativeEvent event) override { return inner_->event_done(event); }
  Status wait_event(NativeStream stream, NativeEvent event) override {
    return inner_->wait_event(stream, event);
  }
  Status synchronize_event(NativeEvent event) override { return inner_->synchronize_event(event); }
  void release_event(NativeEvent event) noexcept override { inner_->release_event(event); }
  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override {
    return inner_->copy(to, from, bytes, kind, stream);
  }
  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override {
    return inner_->fill(to, value, bytes, stream);
  }

 protected:
  Result<void*> do_allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  Status do_deallocate(void* at, std::size_t bytes) override {
    return inner_->deallocate(at, bytes);
  }
  Status do_map(void* at, PhysicalHandle handle) override { return inner_->map(at, {&handle, 1}); }
  Status do_unmap(void* at, PhysicalHandle handle) override { return inner_->unmap(at, handle); }
  Status do_synchronize() override { return inner_->synchronize(); }
  Result<NativeEvent> do_record_device_event() override { return inner_->record_device_event(); }

  const std::shared_ptr<Device> inner_;
};

}  // namespace snugfit::test
