#include "allocator/stream_tracker.hpp"

#include <algorithm>
#include <limits>

#include "allocator/put_off_free.hpp"
#include "core/status.hpp"
#include "device/known_streams.hpp"

namespace snugfit::detail {
namespace {

constinit const std::atomic<int> kNeverLook{0};
constinit const std::atomic<int> kAlwaysLook{1};

constexpr std::uint64_t kNoThread = 0;
constexpr std::uint64_t kSeveralThreads = std::numeric_limits<std::uint64_t>::max();

/// A driver that is broken or out of reach runs no graph, and must not cost the caller a free.
bool stops_a_free(const Error& error) {
  const ErrorCode code = error.code();
  return code == ErrorCode::kInvalidArgument || code == ErrorCode::kUnsupported ||
         code == ErrorCode::kHostMemoryExhausted;
}

bool is_of(const PendingWork& user, const CapturedGraph* graph) {
  return graph != nullptr && user.timeline->graph() == graph;
}

/// What a destructor names, which knows nothing of a stream that is capturing.
bool is_none_or_default(const Device& device, const StreamRef& stream) noexcept {
  return stream.is_none() || is_either_default_stream(device, stream.native());
}

/// What the stream of a call has queued so far, its graph aside.
Result<Stamp> stamp_of(const CallStream& call, const StreamRef& stream) {
  if (!stream.is_bare() || call.graph) return call.timeline->now();
  Result<Stamp> marked = call.timeline->mark();
  if (marked || stops_a_free(marked.error())) return marked;
  return call.timeline->now();
}

}  // namespace

StreamTracker::StreamTracker(std::shared_ptr<Device> device, Captures captures,
                             std::function<bool(const Timeline&)> was_announced)
    : device_(std::move(device)),
      unnamed_(known_streams_of(*device_).unnamed(device_)),
      asks_(captures == Captures::kDetected),
      look_(unnamed_ ? &kAlwaysLook
            : asks_  ? &device_->possible_captures()
                     : &kNeverLook),
      was_announced_(std::move(was_announced)),
      last_unnamed_thread_(kNoThread) {}

bool StreamTracker::wants_finished_memory(const AllocationOptions& options) const noexcept {
  const DeviceInfo& info = device_->info();
  if (options.synchronous || info.memory_type == MemoryType::kPinnedHost) return true;
  const Timeline* const timeline = timeline_in(options.stream);
  if (timeline == nullptr) return options.stream.is_none() && info.host_accessible;
  return &timeline->device() != device_.get() && timeline->device().info().backend != info.backend;
}

bool StreamTracker::is_ordinary(const StreamRef& stream) const noexcept {
  Timeline* const timeline = stream.is_none() ? unnamed() : timeline_in(stream);
  if (!asks_ || (timeline != nullptr && timeline->is_whole_device())) return true;
  if (may_have_found_captures() && is_none_or_default(*device_, stream)) return false;
  if (timeline == nullptr) return true;
  const auto capturing =
      catching([&] { return timeline->device().is_capturing(timeline->native()); });
  if (!capturing || *capturing) return false;
  timeline->note_named();
  return true;
}

std::uint64_t StreamTracker::ordinary_id(NativeStream native) const noexcept {
  if (may_have_found_captures() || device_->active_captures() > 0) return kNoStreamId;
  try {
    if (may_meet_captures()) {
      const Result<bool> capturing = device_->is_capturing(native);
      if (!capturing || *capturing) return kNoStreamId;
    }
    return lasting_id(*device_, native);
  } catch (const std::bad_alloc&) {
    return kNoStreamId;
  }
}

void StreamTracker::note_unnamed_free() noexcept {
  const std::uint64_t thread = this_thread_number();
  std::uint64_t last = last_unnamed_thread_;
  if (last == thread || last == kSeveralThreads) return;
  if (last == kNoThread && last_unnamed_thread_.compare_exchange_strong(last, thread)) return;
  last_unnamed_thread_ = kSeveralThreads;
}

void StreamTracker::order_unnamed_allocation() noexcept {
  const std::uint64_t last = last_unnamed_thread_;
  if (last == kNoThread || last == this_thread_number()) return;
  last_unnamed_thread_ = this_thread_number();
  // An event on the null stream comes after all the threads' earlier work, and before their later.
  if (!unnamed_->fence(unnamed_->now())) last_unnamed_thread_ = kSeveralThreads;
}

Result<std::shared_ptr<Timeline>> StreamTracker::timeline_of(const StreamRef& stream) const {
  if (stream.is_none()) return unnamed_;
  if (!stream.is_bare()) return timeline_in(stream)->shared_from_this();
  if (!device_->info().has_streams) {
    return Error(ErrorCode::kUnsupported, "device " + device_->info().name + " has no streams");
  }
  return known_streams_of(*device_).bare(device_, stream.native());
}

bool StreamTracker::asks_about(const Timeline& timeline) const {
  if (timeline.is_whole_device() || timeline.is_graph()) return false;
  if (timeline.is_capturing()) return !was_announced_ || !was_announced_(timeline);
  // An announced stream may also come by another name, such as its bare handle.
  return (asks_ || device_->active_captures() > 0) && timeline.device().possible_captures() != 0;
}

/// Fails only for what stops a free.
Result<CallStream> StreamTracker::resolve(const StreamRef& stream) const {
  Result<std::shared_ptr<Timeline>> timeline = timeline_of(stream);
  if (!timeline) return timeline.error();
  CallStream call{.timeline = *std::move(timeline), .graph = nullptr};
  if (!call.timeline) return call;
  if (asks_about(*call.timeline)) {
    const auto graph =
        stream.is_bare() ? device_->capture_on(stream.native()) : call.timeline->ask_for_graph();
    if (!graph && stops_a_free(graph.error())) return graph.error();
    if (graph && *graph) call.graph = graph_timeline(call.timeline, *graph);
    call.is_blocked = !graph;
  }
  if (!call.graph) call.timeline->note_named();
  return call;
}

Result<CallStream> StreamTracker::for_allocation(const StreamRef& stream) const {
  Result<CallStream> call = resolve(stream);
  if (!call || !stream.is_bare() || call->graph || call->is_blocked) return call;
  SNUGFIT_TRY(call->timeline->join());
  return call;
}

Result<PendingWork> StreamTracker::declared_use(const StreamRef& stream) const {
  const Result<CallStream> call = resolve(stream);
  if (!call) return call.error();
  if (call->graph || !call->timeline || !call->timeline->is_bare())
    return PendingWork{call->user()};
  if (!stream.is_bare()) return PendingWork{call->timeline, call->timeline->last_mark()};
  const Result<Stamp> marked = stamp_of(*call, stream);
  if (!marked) return marked.error();
  return PendingWork{call->timeline, *marked};
}

Result<PendingWork> StreamTracker::use_by_resize(const Waits& users,
                                                 const StreamRef& stream) const {
  Result<PendingWork> use = declared_use(stream);
  const auto is_unmarked = [&](const PendingWork& user) {
    return user.timeline == use->timeline && user.stamp == 0;
  };
  return use && std::ranges::any_of(users, is_unmarked) ? PendingWork{} : std::move(use);
}

Result<PendingWork> StreamTracker::work_on(const StreamRef& stream) const {
  const Result<std::shared_ptr<Timeline>> timeline = timeline_of(stream);
  if (!timeline) return timeline.error();
  if (!*timeline) return PendingWork{};
  const Result<Stamp> stamp = stamp_of({.timeline = *timeline, .graph = nullptr}, stream);
  if (!stamp) return stamp.error();
  (void)(*timeline)->fence(*stamp);  // If not now, then when it is first asked about.
  return PendingWork{*timeline, *stamp};
}

bool StreamTracker::add_work_so_far(Waits& waits, const PendingWork& user) {
  Timeline& stream = user.timeline->is_graph() ? *user.timeline->origin() : *user.timeline;
  if (user.timeline->is_graph()) add_wait(waits, *user.timeline, user.timeline->now());
  const bool covered = stream.covers_unnamed_work();
  add_wait(waits, stream, covered ? stream.now() : user.stamp);
  return covered || user.stamp != 0;
}

/// A user that the call does not name may be capturing too.
Status StreamTracker::add_capture_of(Waits& waits,
                                     const std::shared_ptr<Timeline>& timeline) const {
  if (PutOffFree::is_being_made() || !asks_about(*timeline)) return {};
  // Another thread's capture might end while its graph is being looked at.
  if (timeline->was_last_named_by_this_thread()) {
    const auto graph = timeline->ask_for_graph();
    if (!graph && stops_a_free(graph.error())) return graph.error();
    if (graph && *graph) add_wait(waits, *graph_timeline(timeline, *graph), 1);
  }
  for (const FoundCapture& capture : found_captures(timeline->device())) {
    if (capture.timeline->native() == timeline->native()) add_wait(waits, *capture.timeline, 1);
  }
  return {};
}

Result<Waits> StreamTracker::work_at_free(const Waits& users, const StreamRef& stream) const {
  const Result<CallStream> call = resolve(stream);
  if (!call) return call.error();
  const CapturedGraph* const graph = call->graph ? call->graph->graph() : nullptr;
  Waits waits;
  bool is_the_graphs_own = graph != nullptr && !users.empty();
  for (const PendingWork& user : users) {
    if (user.timeline->is_graph()) add_wait(waits, *user.timeline, user.timeline->now());
    if (is_of(user, graph)) continue;
    is_the_graphs_own = false;
    const auto& timeline = user.timeline->is_graph() ? user.timeline->origin() : user.timeline;
    if (timeline == call->timeline) continue;
    if (stream.is_last() && timeline->is_bare() && user.stamp == 0) {
      SNUGFIT_TRY(add_capture_of(waits, timeline));
      continue;
    }
    if (!add_work_so_far(waits, user)) {
      return Error(ErrorCode::kInvalidArgument,
                   "the block was allocated on a bare handle, which device " +
                       device_->info().name +
                       " can wait for only if the free or record_use names it too");
    }
    SNUGFIT_TRY(add_capture_of(waits, timeline));
  }
  if (call->graph) add_wait(waits, *call->graph, call->graph->now());
  if (call->timeline && !is_the_graphs_own) {
    const Result<Stamp> stamp = stamp_of(*call, stream);
    if (!stamp) return stamp.error();
    add_wait(waits, *call->timeline, *stamp);
  }
  if (asks_ && is_none_or_default(*device_, stream) && !PutOffFree::is_being_made() &&
      !(call->timeline && call->timeline->is_whole_device())) {
    for (const FoundCapture& capture : found_captures(*device_)) {
      if (capture.is_this_threads) add_wait(waits, *capture.timeline, 1);
    }
  }
  return waits;
}

Result<Waits> StreamTracker::graphs_at_free(const Waits& users, const StreamRef& stream) const {
  const Result<Waits> waits = work_at_free(users, stream);
  if (!waits) return waits.error();
  Waits graphs;
  for (const PendingWork& work : *waits) {
    if (work.timeline->is_graph()) graphs.push_back({work.timeline});
  }
  return graphs;
}

bool StreamTracker::is_any_capture_on() const noexcept {
  if (device_->active_captures() > 0) return true;
  const Result<bool> found = catching([&]() -> Result<bool> {
    return asks_ ? is_unannounced_capture_on(*device_) : !found_captures(*device_).empty();
  });
  return !found || *found;
}

}  // namespace snugfit::detail
