#include "pool/call_tape.hpp"

#include <unordered_map>
#include <utility>

#include "harness/check.hpp"

namespace snugfit::bench {
namespace {

using Kind = TapedCall::Kind;

class TapingDevice final : public Device {
 public:
  TapingDevice(std::shared_ptr<Device> inner, CallTape& tape)
      : Device(inner->info()), inner_(std::move(inner)), tape_(tape) {}

  Result<std::size_t> free_bytes() override { return inner_->free_bytes(); }
  Result<void*> reserve(std::size_t bytes) override { return inner_->reserve(bytes); }
  Status unreserve(void* at, std::size_t bytes) override { return inner_->unreserve(at, bytes); }
  Result<PhysicalHandle> create_handle(std::size_t bytes) override {
    return inner_->create_handle(bytes);
  }
  Status release_handle(PhysicalHandle handle) override { return inner_->release_handle(handle); }

  // No driver answers these, so their time stays the pool's.
  bool is_default_stream(NativeStream stream) const noexcept override {
    return inner_->is_default_stream(stream);
  }
  bool is_per_thread_stream(NativeStream stream) const noexcept override {
    return inner_->is_per_thread_stream(stream);
  }
  bool default_stream_waits_for(NativeStream stream) override {
    return inner_->default_stream_waits_for(stream);
  }
  bool refuses_dead_streams() const noexcept override { return inner_->refuses_dead_streams(); }
  bool can_synchronize() const noexcept override { return inner_->can_synchronize(); }

  Result<NativeStream> create_stream() override {
    const NativeStream stream = check(inner_->create_stream());
    stream_slots_[stream] = tape_.slots++;
    note(Kind::kCreateStream, stream);
    return stream;
  }
  Status destroy_stream(NativeStream stream) override {
    return note(Kind::kDestroyStream, stream).destroy_stream(stream);
  }
  Result<bool> stream_idle(NativeStream stream) override {
    return note(Kind::kStreamIdle, stream).stream_idle(stream);
  }
  Status synchronize_stream(NativeStream stream) override {
    return note(Kind::kSynchronizeStream, stream).synchronize_stream(stream);
  }
  std::optional<std::uint64_t> stream_id(NativeStream stream) override {
    return note(Kind::kStreamId, stream).stream_id(stream);
  }
  Result<bool> is_capturing(NativeStream stream) override {
    return note(Kind::kIsCapturing, stream).is_capturing(stream);
  }
  Result<std::shared_ptr<CapturedGraph>> capture_on(NativeStream stream) override {
    return note(Kind::kCaptureOn, stream).capture_on(stream);
  }

  Result<NativeEvent> record_event(NativeStream stream) override {
    return note_new_event(Kind::kRecordEvent, stream, check(inner_->record_event(stream)));
  }
  Result<bool> event_done(NativeEvent event) override {
    return note(Kind::kEventDone, nullptr, event).event_done(event);
  }
  Status wait_event(NativeStream stream, NativeEvent event) override {
    return note(Kind::kWaitEvent, stream, event).wait_event(stream, event);
  }
  Status synchronize_event(NativeEvent event) override {
    return note(Kind::kSynchronizeEvent, nullptr, event).synchronize_event(event);
  }
  void release_event(NativeEvent event) noexcept override {
    note(Kind::kReleaseEvent, nullptr, event).release_event(event);
    vacant_slots_.push_back(event_slots_.extract(event).mapped());
  }

 private:
  using Slots = std::unordered_map<void*, std::uint32_t>;

  Result<void*> do_allocate(std::size_t bytes) override { return inner_->allocate(bytes); }
  Status do_deallocate(void* at, std::size_t bytes) override {
    return inner_->deallocate(at, bytes);
  }
  Status do_map(void* at, PhysicalHandle handle) override { return inner_->map(at, {&handle, 1}); }
  Status do_unmap(void* at, PhysicalHandle handle) override { return inner_->unmap(at, handle); }
  Status do_synchronize() override { return note(Kind::kSynchronizeDevice, nullptr).synchronize(); }
  Result<NativeEvent> do_record_device_event() override {
    return note_new_event(Kind::kRecordDeviceEvent, nullptr, check(inner_->record_device_event()));
  }

  /// Returns the device on which to make the call.
  Device& note(Kind kind, NativeStream stream, NativeEvent event = nullptr) {
    tape_.calls.push_back({kind, stream_slots_.at(stream), event_slots_.at(event)});
    return *inner_;
  }
  NativeEvent note_new_event(Kind kind, NativeStream stream, NativeEvent event) {
    if (vacant_slots_.empty()) vacant_slots_.push_back(tape_.slots++);
    event_slots_[event] = vacant_slots_.back();
    vacant_slots_.pop_back();
    note(kind, stream, event);
    return event;
  }

  std::shared_ptr<Device> inner_;
  CallTape& tape_;
  Slots stream_slots_{{nullptr, 0}};
  Slots event_slots_{{nullptr, 0}};
  std::vector<std::uint32_t> vacant_slots_;  // Reused, so that the slots stay in cache.
};

class IdleDevice final : public Device {
 public:
  IdleDevice() : Device({}) {}

  Result<NativeStream> create_stream() override { return NativeStream{}; }
  Status destroy_stream(NativeStream) override { return {}; }
  Result<bool> stream_idle(NativeStream) override { return true; }
  Status synchronize_stream(NativeStream) override { return {}; }
  Result<NativeEvent> record_event(NativeStream) override { return NativeEvent{}; }
  Result<bool> event_done(NativeEvent) override { return true; }
  Status wait_event(NativeStream, NativeEvent) override { return {}; }
  Status synchronize_event(NativeEvent) override { return {}; }

 private:
  Result<void*> do_allocate(std::size_t) override {
    return Error(ErrorCode::kUnsupported, "an idle device has no memory");
  }
  Status do_deallocate(void*, std::size_t) override { return {}; }
  Status do_synchronize() override { return {}; }
  Result<NativeEvent> do_record_device_event() override { return NativeEvent{}; }
};

}  // namespace

std::shared_ptr<Device> make_taping_device(std::shared_ptr<Device> inner, CallTape& tape) {
  return std::make_shared<TapingDevice>(std::move(inner), tape);
}

std::unique_ptr<Device> make_idle_device() { return std::make_unique<IdleDevice>(); }

void play_calls(std::span<const TapedCall> calls, Device& device, std::span<void*> slots) {
  for (const TapedCall& call : calls) {
    NativeStream& stream = slots[call.stream];
    NativeEvent& event = slots[call.event];
    // clang-format off
    switch (call.kind) {
      case Kind::kCreateStream:      stream = check(device.create_stream()); break;
      case Kind::kDestroyStream:     check(device.destroy_stream(stream)); break;
      case Kind::kStreamIdle:        check(device.stream_idle(stream)); break;
      case Kind::kSynchronizeStream: check(device.synchronize_stream(stream)); break;
      case Kind::kStreamId:          device.stream_id(stream); break;
      case Kind::kIsCapturing:       check(device.is_capturing(stream)); break;
      case Kind::kCaptureOn:         check(device.capture_on(stream)); break;
      case Kind::kRecordEvent:       event = check(device.record_event(stream)); break;
      case Kind::kEventDone:         check(device.event_done(event)); break;
      case Kind::kWaitEvent:         check(device.wait_event(stream, event)); break;
      case Kind::kSynchronizeEvent:  check(device.synchronize_event(event)); break;
      case Kind::kReleaseEvent:      device.release_event(event); break;
      case Kind::kSynchronizeDevice: check(device.synchronize()); break;
      case Kind::kRecordDeviceEvent: event = check(device.record_device_event()); break;
    }
    // clang-format on
  }
}

}  // namespace snugfit::bench
