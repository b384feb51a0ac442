#include "snugfit/replay.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/status.hpp"
#include "trace/held_watcher.hpp"
#include "trace/replay/checks.hpp"
#include "trace/replay/mapping_watch.hpp"
#include "trace/replay/replay_queues.hpp"

namespace snugfit {
namespace {

constexpr std::uint64_t kProgressEvents = 1024;

Status check_arguments(const Trace& trace, const DeviceInfo& device, const ReplayOptions& options) {
  if (trace.devices().size() > 1) {
    std::string list;
    for (const std::uint32_t number : trace.devices()) {
      list += (list.empty() ? "" : ", ") + std::to_string(number);
    }
    return Error(ErrorCode::kInvalidArgument,
                 "the trace has events on devices " + list + "; select one to replay");
  }
  if (options.passes == 0)
    return Error(ErrorCode::kInvalidArgument, "a replay needs a pass, not 0");
  if (!(options.scale > 0 && std::isfinite(options.scale))) {
    return Error(ErrorCode::kInvalidArgument, "a replay's scale must be a number above 0");
  }
  if (options.verify_contents && !device.has_copies) {
    return Error(ErrorCode::kUnsupported,
                 "device " + device.name + " moves no real bytes, so contents cannot be verified");
  }
  return {};
}

class Replayer {
 public:
  Replayer(const Trace& trace, Allocator& allocator, const ReplayOptions& options,
           detail::ReplayQueues queues)
      : trace_(trace),
        events_(trace.events().first(std::min(options.max_events, trace.events().size()))),
        blocks_(trace.blocks()),
        allocator_(allocator),
        options_(options),
        queues_(std::move(queues)),
        pointers_(blocks_.size()),
        homes_(blocks_.size()),
        contents_(*allocator.device()) {
    if (options.on_event) held_watcher_.emplace(allocator);
  }

  ~Replayer() {
    // Blocks are left only after a failure, which is what the caller is told.
    for (std::size_t block = 0; block < pointers_.size(); ++block) {
      if (pointers_[block]) (void)allocator_.deallocate(pointers_[block], queues_[homes_[block]]);
    }
  }

  Result<ReplayResult> run() {
    if (options_.verify) {
      SNUGFIT_TRY(placement_.emplace(*allocator_.device()).learn_older_mappings(allocator_));
    }
    if (options_.on_event) SNUGFIT_TRY(watch_mappings());
    allocator_.reset_peaks();
    Stats before = allocator_.stats();
    for (pass_ = 0; pass_ < options_.passes && !result_.error && !result_.cancelled; ++pass_) {
      const auto start = std::chrono::steady_clock::now();
      SNUGFIT_TRY(run_pass());
      const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
      const Stats after = allocator_.stats();
      result_.seconds += taken.count();
      result_.peak_held_bytes = after.peak_held_bytes;
      result_.host_waits += after.host_waits - before.host_waits;
      result_.driver_calls += after.driver_calls - before.driver_calls;
      result_.driver_calls_by_pass.push_back(after.driver_calls - before.driver_calls);
      if (const Status ended = end_pass(); !ended) return at("after the last event", ended.error());
      before = allocator_.stats();
    }
    result_.completed = !result_.error && !result_.cancelled;
    return std::move(result_);
  }

 private:
  static Error at(const std::string& place, const Error& error) {
    return Error(error.code(), place + ": " + error.message());
  }

  Status watch_mappings() {
    if (!allocator_.device()->info().maps_handles_twice) return {};
    mappings_.emplace(*allocator_.device());
    const Result<Snapshot> snapshot = allocator_.snapshot();
    if (!snapshot) return snapshot.error();
    mappings_->add_older(*snapshot);
    return {};
  }

  Status run_pass() {
    const std::uint64_t total = std::uint64_t{events_.size()} * options_.passes;
    for (index_ = 0; index_ < events_.size() && !result_.error; ++index_) {
      const std::uint64_t done = pass_ * events_.size() + index_;
      if (done % kProgressEvents == 0 && options_.progress && !options_.progress(done, total)) {
        result_.cancelled = true;
        break;
      }
      if (const Status status = run_event(events_[index_]); !status) {
        return at("event " + std::to_string(index_), status.error());
      }
    }
    return {};
  }

  Status run_event(const TraceEvent& event) {
    if (event.op == TraceOp::kFailed && !options_.include_failed) return {};
    void* address = pointers_[event.block];
    if (event.op == TraceOp::kFree) {
      SNUGFIT_TRY(free(event.block, event.stream));
    } else if (event.op == TraceOp::kUse) {
      SNUGFIT_TRY(use(event.block, event.stream));
    } else {
      SNUGFIT_TRY(allocate(event.block, event.stream));
      if (result_.error) return {};
      address = pointers_[event.block];
    }
    ++result_.events;
    if (held_watcher_) {
      held_bytes_ = held_watcher_->poll().value_or(held_bytes_);
      options_.on_event({pass_, index_, address, size_of(event.block), live_bytes_, held_bytes_,
                         pieces_of(event)});
    }
    if (event.op == TraceOp::kFailed) SNUGFIT_TRY(free(event.block, event.stream));
    return queues_.queues_work() ? queues_.end_event() : Status();
  }

  std::vector<ReplayPiece> pieces_of(const TraceEvent& event) const {
    std::vector<ReplayPiece> pieces;
    void* const pointer = pointers_[event.block];
    if (!mappings_ || pointer == nullptr || event.op == TraceOp::kUse) return pieces;
    for (const auto home :
         mappings_->homes_of({detail::to_address(pointer), size_of(event.block)})) {
      pieces.push_back({detail::to_pointer(home.start), home.bytes});
    }
    return pieces;
  }

  Status allocate(std::uint32_t block, std::uint16_t stream) {
    const std::size_t bytes = size_of(block);
    const std::size_t alignment = blocks_[block].alignment();
    const Result<void*> pointer = allocator_.allocate(
        bytes, {std::max(alignment, kMinAlignment), queues_[stream], tag(blocks_[block].tag)});
    if (!pointer) {
      if (pointer.error().code() != ErrorCode::kOutOfMemory) return pointer.error();
      result_.error = pointer.error();
      result_.failed_event = index_;
      return {};
    }
    if (bytes == 0) return {};
    pointers_[block] = *pointer;
    homes_[block] = stream;
    live_bytes_ += bytes;
    result_.peak_live_bytes = std::max(result_.peak_live_bytes, live_bytes_);
    if (placement_) SNUGFIT_TRY(placement_->add(*pointer, bytes, alignment));
    if (queues_.queues_work()) SNUGFIT_TRY(queues_.write(stream, *pointer, bytes));
    return options_.verify_contents ? contents_.fill(block, *pointer, bytes, queues_[stream])
                                    : Status();
  }

  Status use(std::uint32_t block, std::uint16_t stream) {
    if (pointers_[block] == nullptr || queues_[stream].is_none()) return {};
    SNUGFIT_TRY(queue_read(block, stream));
    return allocator_.record_use(pointers_[block], queues_[stream]);
  }

  Status free(std::uint32_t block, std::uint16_t stream) {
    void* const pointer = pointers_[block];
    if (pointer == nullptr) return {};
    const std::uint16_t home = homes_[block];
    if (options_.verify_contents) {
      SNUGFIT_TRY(contents_.compare(block, pointer, size_of(block), queues_[home]));
    }
    SNUGFIT_TRY(queue_read(block, stream));
    if (stream != home) {
      // The allocator remembers a Stream that a block was allocated on, but not a bare handle.
      SNUGFIT_TRY(queues_[home].is_bare() ? use(block, home) : queue_read(block, home));
    }
    SNUGFIT_TRY(allocator_.deallocate(pointer, queues_[stream]));
    pointers_[block] = nullptr;
    live_bytes_ -= size_of(block);
    if (placement_) placement_->remove(pointer);
    return {};
  }

  Status queue_read(std::uint32_t block, std::uint16_t stream) {
    if (!queues_.queues_work()) return {};
    return queues_.read(stream, homes_[block], pointers_[block], size_of(block));
  }

  Status end_pass() {
    for (std::uint32_t block = 0; block < pointers_.size(); ++block) {
      SNUGFIT_TRY(free(block, homes_[block]));
    }
    return queues_.finish_all();
  }

  std::size_t size_of(std::uint32_t block) const noexcept {
    const std::size_t bytes = blocks_[block].bytes;
    if (options_.scale == 1) return bytes;
    // A size scaled past every address space stays a number that the allocator can refuse.
    const double scaled = std::ceil(static_cast<double>(bytes) * options_.scale);
    return static_cast<std::size_t>(std::min(scaled, 2.0 * kMaxRequestBytes));
  }

  Tag tag(std::uint32_t number) {
    if (number == 0) return {};
    if (number >= tags_.size()) tags_.resize(number + 1);
    if (tags_[number] == Tag()) tags_[number] = Tag(trace_.tag_name(number));
    return tags_[number];
  }

  const Trace& trace_;
  const std::span<const TraceEvent> events_;
  const std::span<const TraceBlock> blocks_;
  Allocator& allocator_;
  const ReplayOptions& options_;
  detail::ReplayQueues queues_;
  std::vector<void*> pointers_;       // By block; null unless it is live.
  std::vector<std::uint16_t> homes_;  // By block: the stream it was allocated on.
  std::vector<Tag> tags_;
  std::optional<detail::PlacementCheck> placement_;
  detail::ContentsCheck contents_;
  std::optional<detail::HeldWatcher> held_watcher_;
  std::optional<detail::MappingWatch> mappings_;
  std::size_t pass_ = 0;
  std::size_t index_ = 0;
  std::size_t live_bytes_ = 0;
  std::size_t held_bytes_ = 0;
  ReplayResult result_;
};

}  // namespace

Result<ReplayResult> replay(const Trace& trace, Allocator& allocator,
                            const ReplayOptions& options) noexcept {
  return detail::catching([&]() -> Result<ReplayResult> {
    SNUGFIT_TRY(check_arguments(trace, allocator.device()->info(), options));
    auto queues = detail::ReplayQueues::create(allocator.device(), trace.stream_count(), options);
    if (!queues) return queues.error();
    return Replayer(trace, allocator, options, *std::move(queues)).run();
  });
}

}  // namespace snugfit
