#include "trace/replay/replay_queues.hpp"

#include "core/status.hpp"

namespace snugfit::detail {

Result<ReplayQueues> ReplayQueues::create(const std::shared_ptr<Device>& device, std::size_t count,
                                          const ReplayOptions& options) {
  auto* const simulated = dynamic_cast<SimulatedDevice*>(device.get());
  if (options.lag != 0 && simulated == nullptr) {
    return Error(ErrorCode::kUnsupported,
                 "a lag needs the simulated device, not " + device->info().name);
  }
  if (options.lag != 0 && options.streams == ReplayStreams::kNone) {
    return Error(ErrorCode::kInvalidArgument, "a lag needs a replay that uses streams");
  }
  ReplayQueues queues;
  queues.refs_.resize(count);
  if (options.streams == ReplayStreams::kNone || !device->info().has_streams) return queues;

  for (StreamRef& ref : queues.refs_) {
    Result<Stream> stream = Stream::create(device);
    if (!stream) return stream.error();
    const bool bare = options.streams == ReplayStreams::kBareHandles;
    ref = bare ? StreamRef::bare(stream->native()) : StreamRef(*stream);
    queues.streams_.push_back(*std::move(stream));
  }
  // Work that finishes at once matters only to the checks.
  if (simulated != nullptr && (options.lag != 0 || options.verify)) {
    queues.simulated_ = simulated;
    queues.lag_ = options.lag;
    queues.verify_ = options.verify;
    queues.earlier_violations_ = simulated->violations().size();
  }
  return queues;
}

Status ReplayQueues::queue(std::size_t stream, const Touch& touch) {
  const Result<Ticket> ticket =
      simulated_->queue_work(refs_[stream].native(), verify_ ? touch : Touch{});
  if (!ticket) {
    SNUGFIT_TRY(check_device());
    return ticket.error();
  }
  if (lag_ == 0) {
    simulated_->complete(*ticket);
  } else {
    unfinished_.push_back({*ticket, event_});
  }
  return {};
}

Status ReplayQueues::order_after(std::size_t stream, std::size_t other) {
  return stream == other || streams_.empty() ? Status()
                                             : streams_[stream].wait_for(streams_[other]);
}

Status ReplayQueues::write(std::size_t stream, const void* address, std::size_t bytes) {
  return queue(stream, {address, bytes, false});
}

Status ReplayQueues::read(std::size_t stream, std::size_t home, const void* address,
                          std::size_t bytes) {
  SNUGFIT_TRY(order_after(stream, home));
  return queue(stream, {address, bytes, true});
}

Status ReplayQueues::end_event() {
  ++event_;
  while (!unfinished_.empty() && event_ - unfinished_.front().event > lag_) {
    simulated_->complete(unfinished_.front().ticket);
    unfinished_.pop_front();
  }
  return check_device();
}

Status ReplayQueues::finish_all() {
  unfinished_.clear();
  for (const Stream& stream : streams_) SNUGFIT_TRY(stream.synchronize());
  return check_device();
}

Status ReplayQueues::check_device() const {
  if (!verify_) return {};
  const std::vector<std::string> violations = simulated_->violations();
  if (violations.size() == earlier_violations_) return {};
  return Error(ErrorCode::kCorruption, violations[earlier_violations_]);
}

}  // namespace snugfit::detail
