#pragma once

#include <unordered_map>
#include <vector>

#include "core/fork.hpp"
#include "core/status.hpp"
#include "device/driver_books.hpp"
#include "device/simulated/call_log.hpp"
#include "device/simulated/touch_map.hpp"
#include "device/simulated/work_graph.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit::detail {

/// The half of the simulated device that queues work: streams, events, copies and fills.
class SimulatedStreams : public SimulatedDevice {
 public:
  ~SimulatedStreams() override;

  Result<NativeStream> create_stream() override;
  Status destroy_stream(NativeStream stream) override;
  Result<bool> stream_idle(NativeStream stream) override;
  Status synchronize_stream(NativeStream stream) override;
  bool is_default_stream(NativeStream stream) const noexcept override { return stream == nullptr; }
  std::optional<std::uint64_t> stream_id(NativeStream stream) override;
  bool can_synchronize() const noexcept override { return true; }
  Result<bool> is_capturing(NativeStream stream) override;
  Result<std::shared_ptr<CapturedGraph>> capture_on(NativeStream stream) override;

  Result<NativeEvent> record_event(NativeStream stream) override;
  Result<bool> event_done(NativeEvent event) override;
  Status wait_event(NativeStream stream, NativeEvent event) override;
  Status synchronize_event(NativeEvent event) override;
  void release_event(NativeEvent event) noexcept override;

  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
              std::optional<NativeStream> stream) override;
  Status fill(void* to, std::uint8_t value, std::size_t bytes,
              std::optional<NativeStream> stream) override;

  Result<Ticket> queue_work(NativeStream stream, const Touch& touch) noexcept override;
  void complete(Ticket work) noexcept override;
  Status complete_stream(NativeStream stream) noexcept override;
  void complete_all() noexcept final;
  bool finished(Ticket work) const noexcept override;
  Result<bool> ordered_before(Ticket work, NativeStream stream) const noexcept override;
  Status set_capturing(NativeStream stream, bool capturing) noexcept override;
  Result<std::shared_ptr<void>> hold_graph(NativeStream stream) noexcept override;

 protected:
  explicit SimulatedStreams(const DeviceInfo& info);

  Status do_synchronize() override;
  Result<NativeEvent> do_record_device_event() override;

  /// One lock serves all simulated devices, since their streams can wait for each other.
  static std::unique_lock<std::mutex> lock() noexcept;

  /// Runs `body` as one driver call: locked, counted, failed on demand, and noted if it is misuse.
  template <typename Body>
  auto call(Calls kind, Body body) -> decltype(body()) {
    const auto locked = lock();
    SNUGFIT_TRY(log_.enter(kind));
    auto result = body();
    if (!result && result.error().code() == ErrorCode::kInvalidArgument) {
      log_.add_violation(result.error().message());
    }
    return result;
  }

  // These need the lock.
  void check_no_work_on(const void* address, std::size_t bytes);
  std::size_t stream_count() const noexcept { return streams_.size() - 1; }
  std::size_t event_count() const noexcept { return event_count_; }

  CallLog log_;
  DriverBooks books_;

 private:
  class Graph;
  struct StreamState {
    WorkGraph::Frontier frontier;
    std::shared_ptr<Graph> capturing{};
  };

  Status check_alive(NativeStream stream) const;
  Result<WorkGraph::Frontier*> outside_capture(NativeStream stream);
  Result<WorkGraph::Frontier> end_of_all_work();
  NativeEvent add_event(const WorkGraph::Frontier& point);
  void end_capture(StreamState& state) noexcept;
  Result<Ticket> run(std::optional<NativeStream> stream, std::initializer_list<Touch> touches);
  Status check_touch(const Touch& touch, std::initializer_list<Touch> whole_work,
                     const WorkGraph::Frontier& point);

  std::unordered_map<NativeStream, StreamState> streams_;
  std::vector<NativeStream> dead_handles_;
  std::vector<WorkGraph::Frontier> orphans_;  // The unfinished work of destroyed streams.
  std::size_t event_count_ = 0;
  TouchMap touches_;
};

}  // namespace snugfit::detail
