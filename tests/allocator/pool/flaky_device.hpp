#pragma once

#include "core/status.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {

enum class Breakage {
  kDriverErrs,
  kDriverRefusesOnce,
  kDriverRunsDry,
  kHeapFailsOnce,
  kHeapRunsDry
};

class FlakyDevice final : public ForwardingDevice {
 public:
  FlakyDevice(const std::shared_ptr<Device>& inner, Breakage breakage)
      : ForwardingDevice(inner), breakage_(breakage) {}

  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    SNUGFIT_TRY(acquire());
    return inner_->create_handle(bytes);
  }
  Result<void*> reserve(std::size_t bytes) override {
    SNUGFIT_TRY(acquire());
    return inner_->reserve(bytes);
  }
  Status unreserve(void* at, std::size_t bytes) override {
    SNUGFIT_TRY(call());
    return inner_->unreserve(at, bytes);
  }
  bool can_remap() const noexcept override { return inner_->can_remap(); }
  Status release_handle(PhysicalHandle handle) override {
    SNUGFIT_TRY(call());
    return inner_->release_handle(handle);
  }
  Result<bool> stream_idle(NativeStream stream) override {
    SNUGFIT_TRY(call());
    return inner_->stream_idle(stream);
  }
  Result<NativeEvent> record_event(NativeStream stream) override {
    SNUGFIT_TRY(call());
    return inner_->record_event(stream);
  }
  Result<bool> event_done(NativeEvent event) override {
    SNUGFIT_TRY(call());
    return inner_->event_done(event);
  }
  Status wait_event(NativeStream stream, NativeEvent event) override {
    SNUGFIT_TRY(call());
    return inner_->wait_event(stream, event);
  }
  Status synchronize_event(NativeEvent event) override {
    SNUGFIT_TRY(call());
    return inner_->synchronize_event(event);
  }
  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override {
    SNUGFIT_TRY(call());
    return inner_->copy(to, from, bytes, kind, stream);
  }

  std::uint64_t calls = 0;
  std::uint64_t failing_call = 0;

 private:
  Result<void*> do_allocate(std::size_t bytes) override {
    SNUGFIT_TRY(acquire());
    return inner_->allocate(bytes);
  }
  Status do_deallocate(void* at, std::size_t bytes) override {
    SNUGFIT_TRY(call());
    return inner_->deallocate(at, bytes);
  }
  Status do_map(void* at, PhysicalHandle handle) override {
    SNUGFIT_TRY(acquire());
    return inner_->map(at, {&handle, 1});
  }
  Status do_remap(void* from, void* to, std::span<const PhysicalHandle> handles) override {
    SNUGFIT_TRY(acquire());
    return inner_->remap(from, to, handles);
  }
  Status do_grant_access(void*, std::size_t) override { return acquire(); }
  Status do_unmap(void* at, PhysicalHandle handle) override {
    SNUGFIT_TRY(call());
    return inner_->unmap(at, handle);
  }

  /// A driver that has run dry still takes memory back.
  Status call() { return breakage_ == Breakage::kDriverRunsDry ? Status() : acquire(); }
  Status acquire() {
    if (++calls != failing_call) return {};
    if (breakage_ == Breakage::kDriverRunsDry) ++failing_call;
    const bool errs = breakage_ == Breakage::kDriverErrs;
    return Error(errs ? ErrorCode::kDeviceError : ErrorCode::kOutOfMemory, "a planted failure");
  }

  const Breakage breakage_;
};

}  // namespace snugfit::test
