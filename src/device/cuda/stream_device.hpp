#pragma once

#include <vector>

#include "core/fork.hpp"
#include "device/cuda/context.hpp"
#include "device/cuda/graph_watch.hpp"
#include "snugfit/cuda_device.hpp"

namespace snugfit::detail::cuda {

/// The streams, events and copies of a context, which every kind of memory shares.
class StreamDevice : public CudaDevice {
 public:
  ~StreamDevice() override;

  void* context() const noexcept override { return context_.native(); }

  Result<NativeStream> create_stream() override;
  Status destroy_stream(NativeStream stream) override;
  Result<bool> stream_idle(NativeStream stream) override;
  Status synchronize_stream(NativeStream stream) override;
  bool is_default_stream(NativeStream stream) const noexcept override;
  bool is_per_thread_stream(NativeStream stream) const noexcept override;
  std::optional<std::uint64_t> stream_id(NativeStream stream) override;
  bool default_stream_waits_for(NativeStream stream) override;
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

  std::atomic<int>& active_captures() noexcept override;
  Result<bool> is_capturing(NativeStream stream) override;
  Result<std::shared_ptr<CapturedGraph>> capture_on(NativeStream stream) override;

 protected:
  StreamDevice(DeviceInfo info, Context context);

  Status do_synchronize() override;
  Result<NativeEvent> do_record_device_event() override;

  const Context context_;

 private:
  template <typename Body>
  auto outside_capture(NativeStream stream, Body body);
  template <typename Enqueue>
  Status transfer(std::size_t bytes, std::optional<NativeStream> stream, Enqueue enqueue);
  Result<CUevent> take_event(const Driver& cu);
  template <typename Record>
  Result<NativeEvent> recorded_event(const Driver& cu, Record record);
  Result<CUstream> private_stream(const Driver& cu);

  GraphWatch graphs_{context_};
  std::vector<CUevent> idle_events_;  // With room for every event, so a release cannot fail.
  std::size_t event_count_ = 0;
  CUstream private_stream_ = nullptr;
  ForkSafeMutex mutex_{LockRank::kDevice};
};

inline CUdeviceptr to_device_pointer(const void* address) noexcept {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace snugfit::detail::cuda
