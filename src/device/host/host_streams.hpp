#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/fork.hpp"
#include "device/host/worker.hpp"
#include "snugfit/host_device.hpp"

namespace snugfit::detail {

/// The half of the host device that runs work: streams, events, copies and fills.
class HostStreams : public HostDevice {
 public:
  Status enqueue(NativeStream stream, std::function<void()> work) noexcept override;

  Result<NativeStream> create_stream() override;
  Status destroy_stream(NativeStream stream) override;
  Result<bool> stream_idle(NativeStream stream) override;
  Status synchronize_stream(NativeStream stream) override;
  bool is_default_stream(NativeStream stream) const noexcept override { return stream == nullptr; }
  std::optional<std::uint64_t> stream_id(NativeStream stream) override;
  bool refuses_dead_streams() const noexcept override { return true; }
  bool can_synchronize() const noexcept override { return true; }

  Result<NativeEvent> record_event(NativeStream stream) override;
  Result<bool> event_done(NativeEvent event) override;
  Status wait_event(NativeStream stream, NativeEvent event) override;
  Status synchronize_event(NativeEvent event) override;
  void release_event(NativeEvent event) noexcept override;

  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override;
  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override;

 protected:
  explicit HostStreams(DeviceInfo info) : HostDevice(std::move(info)) {}

  Status do_synchronize() override;
  Result<NativeEvent> do_record_device_event() override;

  /// Ends every stream and waits for its work. False if queued work itself calls it, which cannot
  /// wait, so that other work may still be running.
  bool finish_streams() noexcept;

 private:
  Result<std::shared_ptr<Worker>> worker_of(NativeStream stream);
  Status push(NativeStream stream, std::function<void()> work);

  std::unordered_map<NativeStream, std::shared_ptr<Worker>> workers_;  // Null until first used.
  std::vector<std::weak_ptr<Worker>> draining_;
  ForkSafeMutex mutex_{LockRank::kDevice};
};

}  // namespace snugfit::detail
