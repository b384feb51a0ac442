#include "snugfit/recording_allocator.hpp"

#include "core/current_tag.hpp"
#include "core/status.hpp"
#include "trace/held_watcher.hpp"
#include "trace/record/recording.hpp"

namespace snugfit {
namespace {

using detail::Recording;

constinit thread_local detail::RequestOrigin announced_origin;

bool ran_out(const Error& error) { return error.code() == ErrorCode::kOutOfMemory; }

/// What takes bytes is recorded after it happens and what frees them before, so rows stay in a
/// possible order when another thread gets the same bytes, and no lock is held around the inner
/// allocator.
class Recorder final : public RecordingAllocator {
 public:
  Recorder(std::shared_ptr<Allocator> inner, const std::string& path)
      : inner_(std::move(inner)), held_(*inner_), recording_(path, inner_->device()->info()) {}

  Status start() {
    SNUGFIT_TRY(recording_.start());
    BfcAllocator* const pool = underlying_pool();
    if (pool == nullptr) return {};
    group_changes_ =
        pool->on_group_change([this](Group group, GroupChange change, const auto* why) {
          if (change == GroupChange::kWake) record_held();
          recording_.group_changed(group, change, why);
        });
    return {};
  }

  Recording& recording() noexcept { return recording_; }

  const std::shared_ptr<Allocator>& inner() const noexcept override { return inner_; }
  Result<std::string> path() const noexcept override {
    return detail::catching([&]() -> Result<std::string> { return recording_.path(); });
  }
  Status flush() noexcept override { return recording_.flush(); }
  Status close() noexcept override { return recording_.close(); }

  Status record_use(void* pointer, const StreamRef& stream) noexcept override {
    SNUGFIT_TRY(inner_->record_use(pointer, stream));
    if (!stream.is_none()) recording_.used(pointer, stream);
    return {};
  }

  const std::string& name() const noexcept override { return inner_->name(); }
  const std::shared_ptr<Device>& device() const noexcept override { return inner_->device(); }
  const std::shared_ptr<Budget>& budget() const noexcept override { return inner_->budget(); }
  BfcAllocator* underlying_pool() noexcept override { return inner_->underlying_pool(); }
  Result<BlockInfo> block_info(const void* pointer) const noexcept override {
    return inner_->block_info(pointer);
  }
  Stats stats() const noexcept override { return inner_->stats(); }
  Result<std::vector<Holder>> holders() const noexcept override { return inner_->holders(); }
  std::size_t available_bytes() const noexcept override { return inner_->available_bytes(); }
  void reset_peaks() noexcept override { inner_->reset_peaks(); }
  Result<Snapshot> snapshot() const noexcept override { return inner_->snapshot(); }
  Status check_invariants() const noexcept override { return inner_->check_invariants(); }
  Subscription on_pressure(CacheCallback callback) override {
    return inner_->on_pressure(std::move(callback));
  }
  Subscription on_failure(FailureObserver observer) override {
    return inner_->on_failure(std::move(observer));
  }

 private:
  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override {
    // Taken first, since a pressure callback may make requests of its own.
    const detail::RequestOrigin origin = std::exchange(announced_origin, {});
    return record_request(inner_->allocate(bytes, options), bytes, options, origin);
  }

  Result<void*> record_request(Result<void*> pointer, std::size_t bytes,
                               const AllocationOptions& options,
                               detail::RequestOrigin origin = {}) noexcept {
    Recording::Block block{bytes,
                           options.alignment,
                           detail::effective_tag(options.tag),
                           options.max_bytes,
                           options.group,
                           origin};
    if (pointer && *pointer != nullptr) {
      if (device()->active_captures() > 0) {  // The block may have gone to the graph's group.
        if (const Result<BlockInfo> info = inner_->block_info(*pointer)) block.group = info->group;
      }
      record_held();
      recording_.allocated(*pointer, block, options.stream);
    } else if (!pointer && ran_out(pointer.error()) && !options.optional) {
      recording_.failed(block, options.stream, pointer.error().report());
    }
    return pointer;
  }

  Status do_deallocate(void* pointer, const StreamRef& stream) noexcept override {
    const std::optional<Recording::Block> block = recording_.freeing(pointer, stream);
    Status freed = inner_->deallocate(pointer, stream);
    if (!freed && block && inner_->block_info(pointer)) recording_.still_live(pointer, *block);
    record_held();
    return freed;
  }

  Status do_resize(void* pointer, std::size_t bytes,
                   const ResizeOptions& options) noexcept override {
    const Recording::Resize resize = recording_.resizing(pointer, bytes, options.stream);
    Status resized = inner_->resize(pointer, bytes, options);
    record_held();
    if (resized) {
      recording_.resized(resize, pointer, 0);
    } else {
      recording_.not_resized(resize);
      if (ran_out(resized.error()) && !options.optional)
        record_failed(resize, resized.error(), false);
    }
    return resized;
  }

  Result<void*> do_reallocate(void* pointer, std::size_t bytes,
                              std::size_t alignment) noexcept override {
    if (pointer == nullptr) {
      return record_request(inner_->reallocate(nullptr, bytes, alignment), bytes, {alignment});
    }
    const StreamRef no_stream;
    const Recording::Resize resize = recording_.resizing(pointer, bytes, no_stream);
    Result<void*> moved = inner_->reallocate(pointer, bytes, alignment);
    record_held();
    if (moved) {
      const Result<BlockInfo> block = inner_->block_info(*moved);
      recording_.resized(resize, *moved, block ? block->max_bytes : 0);
    } else {
      recording_.not_resized(resize);
      if (ran_out(moved.error())) record_failed(resize, moved.error(), true);
    }
    return moved;
  }

  /// What was refused is an ordinary request if it was a whole second block to copy into, or if the
  /// trace does not have the first.
  void record_failed(const Recording::Resize& resize, const Error& error, bool may_copy) noexcept {
    const OutOfMemoryReport* const why = error.report();
    const std::size_t requested = why != nullptr ? why->requested_bytes : resize.bytes;
    if (!resize.before) {
      recording_.failed({.bytes = requested}, resize.stream, why);
    } else if (may_copy && requested >= resize.bytes) {
      recording_.failed({resize.bytes, resize.before->alignment, resize.before->tag, 0,
                         resize.before->group, resize.before->origin},
                        resize.stream, why);
    } else {
      recording_.failed_resize(resize, why);
    }
  }

  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override {
    Result<std::size_t> trimmed = inner_->trim(options);
    record_held();
    return trimmed;
  }

  void record_held() noexcept {
    if (const std::optional<std::size_t> bytes = held_.poll()) recording_.held(*bytes);
  }

  const std::shared_ptr<Allocator> inner_;
  detail::HeldWatcher held_;
  Recording recording_;
  Subscription group_changes_;
};

Recording* recording_of(RecordingAllocator& allocator) noexcept {
  auto* const recorder = dynamic_cast<Recorder*>(&allocator);
  return recorder != nullptr ? &recorder->recording() : nullptr;
}

}  // namespace

void detail::announce_origin(RequestOrigin origin) noexcept { announced_origin = origin; }

bool detail::record_kind(RecordingAllocator& recorder, const void* pointer,
                         const char* kind) noexcept {
  Recording* const recording = recording_of(recorder);
  return recording != nullptr && recording->set_kind(pointer, kind);
}

void detail::record_fact(RecordingAllocator& recorder, const TraceRow& row) noexcept {
  if (Recording* const recording = recording_of(recorder)) recording->add_fact(row);
}

Result<std::shared_ptr<RecordingAllocator>> RecordingAllocator::create(
    std::shared_ptr<Allocator> inner, const std::string& path) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<RecordingAllocator>> {
    if (!inner)
      return Error(ErrorCode::kInvalidArgument, "a recorder needs an allocator, not null");
    auto recorder = std::make_shared<Recorder>(std::move(inner), path);
    SNUGFIT_TRY(recorder->start());
    return recorder;
  });
}

}  // namespace snugfit
