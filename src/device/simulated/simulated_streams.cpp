#include "device/simulated/simulated_streams.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace snugfit::detail {
namespace {

using Frontier = WorkGraph::Frontier;

struct Shared {
  WorkGraph graph;
  std::unordered_map<NativeEvent, Frontier> events;
  Address last_event = 0;
  ForkSafeMutex mutex{LockRank::kDevice};
};

Shared& shared() { return process_wide<Shared>(); }

WorkGraph& graph() { return shared().graph; }

Result<const Frontier*> find_event(NativeEvent event) {
  const auto found = shared().events.find(event);
  if (found != shared().events.end()) return &found->second;
  return Error(ErrorCode::kInvalidArgument, format_address(event) + " is not a live event");
}

template <typename T>
Status status_of(const Result<T>& result) {
  return result ? Status() : result.error();
}

}  // namespace

class SimulatedStreams::Graph final : public CapturedGraph {
 public:
  bool is_alive() const noexcept override { return !holders_.expired(); }
  bool is_capturing() noexcept override { return capturing_; }

  std::shared_ptr<void> hold() const noexcept { return capture_; }
  void end_capture() noexcept {
    capturing_ = false;
    capture_ = nullptr;
  }

 private:
  std::shared_ptr<void> capture_ = std::make_shared<char>();
  const std::weak_ptr<void> holders_ = capture_;
  std::atomic<bool> capturing_{true};
};

std::unique_lock<std::mutex> SimulatedStreams::lock() noexcept {
  return std::unique_lock<std::mutex>(shared().mutex);
}

SimulatedStreams::SimulatedStreams(const DeviceInfo& info)
    : SimulatedDevice(info), books_(info), touches_(graph()) {
  const auto locked = lock();
  streams_.emplace(nullptr, StreamState{graph().new_lane()});
}

SimulatedStreams::~SimulatedStreams() { complete_all(); }

Status SimulatedStreams::check_alive(NativeStream stream) const {
  if (streams_.contains(stream)) return {};
  return Error(ErrorCode::kInvalidArgument, format_address(stream) + " is not a live stream");
}

Result<Frontier*> SimulatedStreams::outside_capture(NativeStream stream) {
  SNUGFIT_TRY(check_alive(stream));
  StreamState& state = streams_.at(stream);
  if (!state.capturing) return &state.frontier;
  return Error(ErrorCode::kCapturing, "stream " + format_address(stream) + " is capturing a graph");
}

Result<NativeStream> SimulatedStreams::create_stream() {
  return call(Calls::kCreateStream, [&]() -> Result<NativeStream> {
    // Room for every stream to die, so that destroy_stream needs no memory.
    const std::size_t most = streams_.size() + orphans_.size();
    if (orphans_.capacity() < most) orphans_.reserve(2 * most);
    if (dead_handles_.capacity() < most) dead_handles_.reserve(2 * most);
    const NativeStream stream =
        dead_handles_.empty() ? to_pointer(streams_.size() * kMinAlignment) : dead_handles_.back();
    streams_.emplace(stream, StreamState{graph().new_lane()});
    if (!dead_handles_.empty()) dead_handles_.pop_back();
    return stream;
  });
}

Status SimulatedStreams::destroy_stream(NativeStream stream) {
  return call(Calls::kDestroyStream, [&]() -> Status {
    SNUGFIT_TRY(check_alive(stream));
    if (stream == nullptr) {
      return Error(ErrorCode::kInvalidArgument, "the default stream cannot be destroyed");
    }
    end_capture(streams_.at(stream));
    const Frontier last = streams_.extract(stream).mapped().frontier;
    std::erase_if(orphans_, [](const Frontier& orphan) { return graph().finished(orphan); });
    if (!graph().finished(last)) orphans_.push_back(last);
    dead_handles_.push_back(stream);
    return {};
  });
}

Result<bool> SimulatedStreams::stream_idle(NativeStream stream) {
  return call(Calls::kQueryStream, [&]() -> Result<bool> {
    const auto frontier = outside_capture(stream);
    if (!frontier) return frontier.error();
    return graph().finished(**frontier);
  });
}

Status SimulatedStreams::synchronize_stream(NativeStream stream) {
  return call(Calls::kSynchronizeStream, [&] {
    const auto frontier = outside_capture(stream);
    if (frontier) graph().complete(**frontier);
    return status_of(frontier);
  });
}

std::optional<std::uint64_t> SimulatedStreams::stream_id(NativeStream stream) {
  const auto locked = lock();
  const auto found = streams_.find(stream);
  if (found == streams_.end() || found->second.capturing) return std::nullopt;
  return found->second.frontier.lane;
}

NativeEvent SimulatedStreams::add_event(const Frontier& point) {
  const NativeEvent event = to_pointer(++shared().last_event);
  shared().events.emplace(event, point);
  ++event_count_;
  return event;
}

Result<NativeEvent> SimulatedStreams::record_event(NativeStream stream) {
  return call(Calls::kRecordEvent, [&]() -> Result<NativeEvent> {
    const auto frontier = outside_capture(stream);
    if (!frontier) return frontier.error();
    return add_event(**frontier);
  });
}

Result<Frontier> SimulatedStreams::end_of_all_work() {
  if (possible_captures_ > 0) {
    log_.add_violation("the whole device was waited for during a capture");
    return Error(ErrorCode::kCapturing, "a stream is capturing a graph");
  }
  Frontier all = graph().new_lane();
  for (const auto& entry : streams_) graph().wait(all, entry.second.frontier);
  for (const Frontier& last : orphans_) graph().wait(all, last);
  return all;
}

Result<NativeEvent> SimulatedStreams::do_record_device_event() {
  return call(Calls::kRecordEvent, [&]() -> Result<NativeEvent> {
    const Result<Frontier> all = end_of_all_work();
    if (!all) return all.error();
    return add_event(*all);
  });
}

Status SimulatedStreams::do_synchronize() {
  return call(Calls::kSynchronizeStream, [&] {
    const Result<Frontier> all = end_of_all_work();
    if (all) graph().complete(*all);
    return status_of(all);
  });
}

Result<bool> SimulatedStreams::event_done(NativeEvent event) {
  return call(Calls::kQueryEvent, [&]() -> Result<bool> {
    const auto point = find_event(event);
    if (!point) return point.error();
    return graph().finished(**point);
  });
}

Status SimulatedStreams::wait_event(NativeStream stream, NativeEvent event) {
  return call(Calls::kWaitEvent, [&]() -> Status {
    const auto point = find_event(event);
    if (!point) return point.error();
    const auto frontier = outside_capture(stream);
    if (frontier) graph().wait(**frontier, **point);
    return status_of(frontier);
  });
}

Status SimulatedStreams::synchronize_event(NativeEvent event) {
  return call(Calls::kSynchronizeEvent, [&] {
    const auto point = find_event(event);
    if (point) graph().complete(**point);
    return status_of(point);
  });
}

void SimulatedStreams::release_event(NativeEvent event) noexcept {
  (void)catching([&]() -> Status {
    const auto locked = lock();
    if (const auto point = find_event(event); !point) log_.add_violation(point.error().message());
    event_count_ -= shared().events.erase(event);
    return {};
  });
}

Result<Ticket> SimulatedStreams::run(std::optional<NativeStream> stream,
                                     std::initializer_list<Touch> touches) {
  Frontier no_stream;
  Frontier* frontier = &no_stream;
  if (!stream && info().has_default_stream) graph().complete(streams_.at(nullptr).frontier);
  if (stream) {
    SNUGFIT_TRY(check_alive(*stream));
    StreamState& state = streams_.at(*stream);
    if (state.capturing) return Ticket{};
    frontier = &state.frontier;
  }
  for (const Touch& touch : touches) {
    if (touch.bytes != 0) SNUGFIT_TRY(check_touch(touch, touches, *frontier));
  }
  if (!stream) return Ticket{};
  const Ticket ticket = graph().queue(*frontier);
  for (const Touch& touch : touches) {
    if (touch.bytes != 0) touches_.add(touch, *frontier);
  }
  return ticket;
}

Status SimulatedStreams::check_touch(const Touch& touch, std::initializer_list<Touch> whole_work,
                                     const Frontier& point) {
  const Address address = to_address(touch.address);
  const auto touches = [&] { return "work touches " + format_range(address, touch.bytes); };
  if (!books_.is_backed(address, touch.bytes)) {
    return Error(ErrorCode::kInvalidArgument, touches() + ", which is not backed");
  }
  const auto unordered = [&](Address at, std::size_t bytes) {
    return touches_.conflicts({to_pointer(at), bytes, touch.read_only}, point);
  };
  if (unordered(address, touch.bytes) || books_.any_alias(address, touch.bytes, unordered)) {
    log_.add_violation("unordered " + touches());
  }
  // A write shows through another address only once its work has finished.
  const auto used_too = [&](Address at, std::size_t bytes) {
    return std::any_of(whole_work.begin(), whole_work.end(), [&](const Touch& other) {
      const Address start = to_address(other.address);
      return std::max(at, start) < std::min(at + bytes, start + other.bytes);
    });
  };
  if (!touch.read_only && books_.any_alias(address, touch.bytes, used_too)) {
    log_.add_violation(touches() + ", and some of those bytes through a second address");
  }
  return {};
}

void SimulatedStreams::check_no_work_on(const void* address, std::size_t bytes) {
  if (!touches_.conflicts({address, bytes})) return;
  log_.add_violation(format_range(to_address(address), bytes) +
                     " was given back under unfinished work");
}

Status SimulatedStreams::copy(void* to, const void* from, std::size_t bytes, CopyKind kind,
                              std::optional<NativeStream> stream) {
  const Touch source{from, kind == CopyKind::kHostToDevice ? 0 : bytes, true};
  const Touch target{to, kind == CopyKind::kDeviceToHost ? 0 : bytes};
  return call(Calls::kCopy, [&] { return status_of(run(stream, {source, target})); });
}

Status SimulatedStreams::fill(void* to, std::uint8_t, std::size_t bytes,
                              std::optional<NativeStream> stream) {
  return call(Calls::kFill, [&] { return status_of(run(stream, {Touch{to, bytes}})); });
}

Result<Ticket> SimulatedStreams::queue_work(NativeStream stream, const Touch& touch) noexcept {
  return catching([&] {
    const auto locked = lock();
    Result<Ticket> ticket = run(stream, {touch});
    if (!ticket) log_.add_violation(ticket.error().message());
    return ticket;
  });
}

void SimulatedStreams::complete(Ticket work) noexcept {
  const auto locked = lock();
  graph().complete(work);
}

Status SimulatedStreams::complete_stream(NativeStream stream) noexcept {
  return catching([&]() -> Status {
    const auto locked = lock();
    SNUGFIT_TRY(check_alive(stream));
    graph().complete(streams_.at(stream).frontier);
    return {};
  });
}

void SimulatedStreams::complete_all() noexcept {
  const auto locked = lock();
  for (const auto& entry : streams_) graph().complete(entry.second.frontier);
  for (const Frontier& last : orphans_) graph().complete(last);
  orphans_.clear();
}

bool SimulatedStreams::finished(Ticket work) const noexcept {
  const auto locked = lock();
  return graph().finished(work);
}

Result<bool> SimulatedStreams::ordered_before(Ticket work, NativeStream stream) const noexcept {
  return catching([&]() -> Result<bool> {
    const auto locked = lock();
    SNUGFIT_TRY(check_alive(stream));
    return graph().ordered_before(work, streams_.at(stream).frontier);
  });
}

Status SimulatedStreams::set_capturing(NativeStream stream, bool capturing) noexcept {
  return catching([&]() -> Status {
    const auto locked = lock();
    SNUGFIT_TRY(check_alive(stream));
    StreamState& state = streams_.at(stream);
    if (!capturing) end_capture(state);
    if (!capturing || state.capturing) return {};
    state.capturing = std::make_shared<Graph>();
    ++possible_captures_;
    return {};
  });
}

void SimulatedStreams::end_capture(StreamState& state) noexcept {
  if (!state.capturing) return;
  std::exchange(state.capturing, nullptr)->end_capture();
  --possible_captures_;
}

Result<bool> SimulatedStreams::is_capturing(NativeStream stream) {
  const auto capturing = capture_on(stream);
  if (!capturing) return capturing.error();
  return *capturing != nullptr;
}

Result<std::shared_ptr<CapturedGraph>> SimulatedStreams::capture_on(NativeStream stream) {
  const auto locked = lock();
  SNUGFIT_TRY(check_alive(stream));
  return streams_.at(stream).capturing;
}

Result<std::shared_ptr<void>> SimulatedStreams::hold_graph(NativeStream stream) noexcept {
  return catching([&]() -> Result<std::shared_ptr<void>> {
    const auto locked = lock();
    SNUGFIT_TRY(check_alive(stream));
    if (const auto& capturing = streams_.at(stream).capturing) return capturing->hold();
    return Error(ErrorCode::kFailedPrecondition, format_address(stream) + " is not capturing");
  });
}

}  // namespace snugfit::detail
