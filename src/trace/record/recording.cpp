#include "trace/record/recording.hpp"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <vector>

#include "core/status.hpp"
#include "trace/file/cells.hpp"
#include "trace/record/recording_path.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kMaxUnwrittenBytes = 4096;
constexpr std::chrono::milliseconds kWriteInterval{100};

// Frameworks never destroy their allocator, so recordings still open at exit are ended then.
struct OpenRecordings {
  ForkSafeMutex mutex{LockRank::kRegistry};
  std::vector<Recording*> all;
};
constinit std::atomic<OpenRecordings*> made_open_recordings{nullptr};

OpenRecordings& open_recordings() {
  return *(made_open_recordings = &process_wide<OpenRecordings>());
}

// Runs after the program's static destructors, whose frees belong in the file.
[[gnu::destructor]] void close_open_recordings() {
  OpenRecordings* const open = made_open_recordings;
  if (open == nullptr) return;
  const std::lock_guard lock(open->mutex);
  for (Recording* recording : open->all) (void)recording->close();
}

/// As much of the name as a trace may hold, in whole characters.
std::string_view shortened(std::string_view name) {
  if (name.size() <= kMaxTraceTagBytes) return name;
  std::size_t length = kMaxTraceTagBytes;
  while (length > 0 && (name[length] & 0xc0) == 0x80) --length;
  return name.substr(0, length);
}

/// reallocate takes a block past its max_bytes, which no row may do.
std::size_t covering(std::size_t max_bytes, std::size_t bytes) {
  return max_bytes == 0 ? 0 : std::max(max_bytes, bytes);
}

TraceOp op_of(GroupChange change) {
  constexpr TraceOp kInItsOrder[] = {TraceOp::kSleep, TraceOp::kWake,   TraceOp::kFailedWake,
                                     TraceOp::kKeep,  TraceOp::kUnkeep, TraceOp::kRelease};
  return kInItsOrder[static_cast<int>(change)];
}

/// A replay sees neither threads, queued work nor options, so it needs the allocator's own word.
std::string refusal_note(const OutOfMemoryReport& why) {
  const bool is_by_choice = why.could_map_pages || why.red_zone_bytes != 0;
  return std::string("refusal=") + (is_by_choice ? "options" : to_string(why.cause));
}

}  // namespace

Recording::Recording(std::string pattern, const DeviceInfo& device)
    : pattern_(std::move(pattern)),
      device_(device),
      fork_hooks_(
          LockRank::kWrapper, this,
          [](void* self) { static_cast<Recording*>(self)->mutex_.lock(); },
          [](void* self) { static_cast<Recording*>(self)->mutex_.unlock(); },
          [](void* self) {
            static_cast<Recording*>(self)->leave_file_to_parent();
            static_cast<Recording*>(self)->mutex_.unlock();
          }) {
  const std::lock_guard lock(open_recordings().mutex);
  open_recordings().all.push_back(this);
}

Recording::~Recording() {
  (void)close();
  const std::lock_guard lock(open_recordings().mutex);
  std::erase(open_recordings().all, this);
}

Status Recording::start() {
  const std::lock_guard lock(mutex_);
  SNUGFIT_TRY(open());
  // A full disk must not stop the program, not even now.
  if (const Status written = write_out(); !written) give_up(written.error());
  return {};
}

Status Recording::open() {
  Result<Descriptor> file = claim_recording_file(pattern_, device_);
  if (!file) return file.error();
  file_ = *std::move(file);
  append_recording_opening(unwritten_);
  // A forked child starts with its parent's blocks.
  std::map<std::uint64_t, const Block*> inherited;
  for (const auto& entry : live_) inherited.emplace(entry.second.id, &entry.second);
  for (const auto& entry : moved_) inherited.emplace(entry.first, &entry.second);
  for (const auto& entry : inherited) add_request_row(TraceOp::kAlloc, *entry.second);
  for (const Group group : sleeping_) add_group_row(TraceOp::kSleep, group);
  state_ = State::kRecording;
  return {};
}

template <typename Body>
void Recording::record(Body body) noexcept {
  const std::lock_guard lock(mutex_);
  if (state_ == State::kEnded) return;
  const Status recorded = catching([&]() -> Status {
    if (state_ == State::kInherited) SNUGFIT_TRY(open());
    body();
    const bool due =
        unwritten_.size() >= kMaxUnwrittenBytes || std::chrono::steady_clock::now() >= write_by_;
    return due ? write_out() : Status();
  });
  if (!recorded) give_up(recorded.error());
}

void Recording::allocated(const void* pointer, const Block& block,
                          const StreamRef& stream) noexcept {
  record([&] {
    add_block(pointer, {block.bytes, block.alignment, block.tag, block.max_bytes, block.group,
                        block.origin, stream_number(stream)});
  });
}

std::optional<Recording::Block> Recording::freeing(const void* pointer,
                                                   const StreamRef& stream) noexcept {
  std::optional<Block> block;
  record([&] {
    const auto entry = live_.extract(pointer);
    if (!entry) return;
    block = entry.mapped();
    add_row({TraceOp::kFree, block->id, block->bytes, stream_number(stream, *block)});
  });
  return block;
}

void Recording::still_live(const void* pointer, const Block& block) noexcept {
  record([&] {
    if (!live_.contains(pointer)) add_block(pointer, block);
  });
}

void Recording::used(const void* pointer, const StreamRef& stream) noexcept {
  record([&] {
    const auto found = live_.find(pointer);
    if (found == live_.end()) return;
    add_row({TraceOp::kUse, found->second.id, found->second.bytes, stream_number(stream)});
  });
}

void Recording::failed(const Block& block, const StreamRef& stream,
                       const OutOfMemoryReport* why) noexcept {
  record([&] {
    add_failure_readings(why);
    add_request_row(TraceOp::kFailed,
                    {block.bytes, block.alignment, block.tag, block.max_bytes, block.group,
                     block.origin, stream_number(stream), next_id_++});
  });
}

Recording::Resize Recording::resizing(const void* pointer, std::size_t bytes,
                                      const StreamRef& stream) noexcept {
  Resize resize{pointer, bytes, stream};
  record([&] {
    const auto found = live_.find(pointer);
    if (found == live_.end()) return;
    Block& block = found->second;
    resize.before = block;
    ++block.resizes_under_way;
    // Only a block with a max_bytes can be emptied, so any other would have to be grown back.
    resize.is_written = bytes < block.bytes && (bytes != 0 || block.max_bytes != 0);
    if (resize.is_written) add_resize_row(TraceOp::kResize, block, block.bytes = bytes, stream);
  });
  return resize;
}

void Recording::resized(const Resize& resize, const void* pointer, std::size_t max_bytes) noexcept {
  if (!resize.before) return;
  record([&] {
    std::optional<Block> block = end_resize(resize);
    if (!block) return;
    const std::size_t old_max_bytes = block->max_bytes;
    block->bytes = resize.bytes;
    block->max_bytes = covering(max_bytes != 0 ? max_bytes : old_max_bytes, resize.bytes);
    place(pointer, *block);
    if (!resize.is_written || block->max_bytes != old_max_bytes) {
      add_resize_row(TraceOp::kResize, *block, resize.bytes, resize.stream);
    }
  });
}

void Recording::not_resized(const Resize& resize) noexcept {
  if (!resize.before) return;
  record([&] {
    std::optional<Block> block = end_resize(resize);
    if (!block) return;
    if (resize.is_written) {
      add_resize_row(TraceOp::kResize, *block, block->bytes = resize.before->bytes, resize.stream);
    }
    place(resize.pointer, *block);
  });
}

void Recording::failed_resize(const Resize& resize, const OutOfMemoryReport* why) noexcept {
  record([&] {
    // A pressure callback may have given up the very block that was to grow.
    const auto found = live_.find(resize.pointer);
    if (found == live_.end() || found->second.id != resize.before->id) return;
    add_failure_readings(why);
    add_resize_row(TraceOp::kFailedResize, found->second, resize.bytes, resize.stream);
  });
}

void Recording::group_changed(Group group, GroupChange change,
                              const OutOfMemoryReport* why) noexcept {
  record([&] {
    if (change == GroupChange::kSleep) sleeping_.insert(group);
    if (change == GroupChange::kWake || change == GroupChange::kRelease) sleeping_.erase(group);
    if (change == GroupChange::kFailedWake) add_failure_readings(why);
    add_group_row(op_of(change), group);
  });
}

void Recording::held(std::size_t bytes) noexcept {
  record([&] {
    if (std::exchange(held_bytes_, bytes) != bytes) add_row({.op = TraceOp::kHeld, .bytes = bytes});
  });
}

bool Recording::set_kind(const void* pointer, const char* kind) noexcept {
  bool is_live = false;
  record([&] {
    const auto found = live_.find(pointer);
    is_live = found != live_.end();
    if (is_live && std::exchange(found->second.origin.kind, kind) != std::string_view(kind))
      add_row({.op = TraceOp::kKind, .id = found->second.id, .kind = kind});
  });
  return is_live;
}

void Recording::add_fact(const TraceRow& row) noexcept {
  // It is no reason for a forked child to start a file.
  if (const std::lock_guard lock(mutex_); state_ != State::kRecording) return;
  record([&] { add_row(row); });
}

void Recording::add_block(const void* pointer, Block block) {
  block.id = next_id_++;
  block.resizes_under_way = 0;
  place(pointer, block);
  add_request_row(TraceOp::kAlloc, block);
}

void Recording::place(const void* pointer, const Block& block) {
  const auto [entry, is_new] = live_.try_emplace(pointer, block);
  if (is_new) return;
  const Block gone = std::exchange(entry->second, block);
  if (gone.resizes_under_way != 0) {
    moved_.emplace(gone.id, gone);
  } else {
    // It was freed directly on the inner allocator.
    add_row({TraceOp::kFree, gone.id, gone.bytes, gone.stream});
  }
}

std::optional<Recording::Block> Recording::end_resize(const Resize& resize) {
  std::optional<Block> block;
  const auto found = live_.find(resize.pointer);
  if (found != live_.end() && found->second.id == resize.before->id) {
    block = live_.extract(found).mapped();
  } else if (const auto entry = moved_.extract(resize.before->id)) {
    block = entry.mapped();
  }
  if (block) --block->resizes_under_way;
  return block;
}

void Recording::add_resize_row(TraceOp op, const Block& block, std::size_t bytes,
                               const StreamRef& stream) {
  add_row({.op = op,
           .id = block.id,
           .bytes = bytes,
           .stream = stream_number(stream, block),
           .max_bytes = covering(block.max_bytes, bytes)});
}

void Recording::add_failure_readings(const OutOfMemoryReport* why) {
  // The program may be about to die of the failure, and that is the row that matters most.
  write_by_ = {};
  if (why == nullptr) return;
  const std::size_t limit = why->limit_bytes;
  const std::size_t total = why->device_total_bytes;
  const std::size_t room = limit - std::min(limit, why->held_bytes + why->shared_bytes);
  held_bytes_ = why->held_bytes;
  add_row({.op = TraceOp::kNote, .tag = refusal_note(*why)});
  add_row({.op = TraceOp::kCapacity, .bytes = total == 0 ? limit : std::min(limit, total)});
  add_row({.op = TraceOp::kHeld, .bytes = held_bytes_});
  add_row(
      {.op = TraceOp::kAvailable, .bytes = std::min(room, why->device_free_bytes.value_or(room))});
}

void Recording::add_request_row(TraceOp op, const Block& block) {
  add_row({.op = op,
           .id = block.id,
           .bytes = block.bytes,
           .stream = block.stream,
           .alignment = block.alignment > kMinAlignment ? block.alignment : 0,
           .tag = shortened(block.tag.name()),
           .max_bytes = block.max_bytes,
           .group = static_cast<std::uint64_t>(block.group),
           .stack = stack_number(block.origin.site),
           .kind = block.origin.kind});
}

std::uint32_t Recording::stack_number(const CallSite* site) {
  if (site == nullptr) return 0;
  if (const auto found = stacks_.find(site); found != stacks_.end()) return found->second;
  const std::uint32_t caller = stack_number(site->caller);
  if (stacks_.size() == kMaxTraceTexts) return caller;
  const auto number = static_cast<std::uint32_t>(stacks_.size() + 1);
  add_row({.op = TraceOp::kFrame, .id = number, .tag = shortened(site->text), .stack = caller});
  return stacks_[site] = number;
}

void Recording::add_group_row(TraceOp op, Group group) {
  add_row({.op = op, .group = static_cast<std::uint64_t>(group)});
}

void Recording::add_row(TraceRow row) {
  const auto ordinal = static_cast<std::uint32_t>(device_.ordinal);
  row.device = ordinal < kMaxTraceDevices ? ordinal : 0;
  append_row(unwritten_, row);
}

std::uint64_t Recording::stream_number(const StreamRef& stream) {
  if (stream.is_none()) return 0;
  if (const auto found = streams_.find(stream.native()); found != streams_.end()) {
    return found->second;
  }
  // Streams that come and go must not outgrow what a trace may hold, so numbers start over.
  if (streams_.size() + 1 == kMaxTraceStreams) streams_.clear();
  const std::uint64_t number = streams_.size() + 1;
  return streams_[stream.native()] = number;
}

std::uint64_t Recording::stream_number(const StreamRef& stream, const Block& block) {
  return stream.is_none() ? block.stream : stream_number(stream);
}

Status Recording::write_out() {
  SNUGFIT_TRY(file_.write(unwritten_));
  unwritten_.clear();
  write_by_ = std::chrono::steady_clock::now() + kWriteInterval;
  return {};
}

void Recording::give_up(const Error& error) noexcept {
  state_ = State::kEnded;
  status_ = error;
  live_.clear();
  file_.abandon();
  std::fprintf(stderr, "snugfit: the trace is cut short: %s\n", error.message());
}

void Recording::leave_file_to_parent() noexcept {
  file_.abandon();
  unwritten_.clear();
  stacks_.clear();
  held_bytes_ = 0;
  write_by_ = {};
  if (state_ == State::kEnded) return;
  state_ = pattern_.find("{pid}") != pattern_.npos ? State::kInherited : State::kEnded;
}

Status Recording::flush() noexcept {
  record([&] { write_by_ = {}; });
  const std::lock_guard lock(mutex_);
  return status_;
}

Status Recording::close() noexcept {
  const std::lock_guard lock(mutex_);
  if (std::exchange(state_, State::kEnded) != State::kRecording) return status_;
  live_.clear();
  const Status closed = catching([&]() -> Status {
    append_closing(unwritten_);
    SNUGFIT_TRY(write_out());
    return release_recording_file(file_);
  });
  if (!closed) give_up(closed.error());
  return status_;
}

std::string Recording::path() const {
  const std::lock_guard lock(mutex_);
  return file_.path();
}

}  // namespace snugfit::detail
