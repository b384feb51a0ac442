#include "snugfit/recording_allocator.hpp"

#include "core/current_tag.hpp"
#include "core/status.hpp"
#include "trace/held_watcher.hpp"
#include "trace/record/recording.hpp"

namespace snugfit {
namespace {

using detail::Recording;

/// An allocation is recorded after it happens and a free before, so rows stay in a possible order
/// when another thread gets the same bytes, and no lock is held around the inner allocator.
class Recorder final : public RecordingAllocator {
 public:
  Recorder(std::shared_ptr<Allocator> inner, const std::string& path)
      : inner_(std::move(inner)), held_(*inner_), recording_(path, inner_->device()->info()) {}

  Status start() { return recording_.start(); }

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
  Result<BlockInfo> block_info(const void* pointer) const noexcept override {
    return inner_->block_info(pointer);
  }
  Stats stats() const noexcept override { return inner_->stats(); }
  void reset_peaks() noexcept override { inner_->reset_peaks(); }
  Result<Snapshot> snapshot() const noexcept override { return inner_->snapshot(); }
  Status check_invariants() const noexcept override { return inner_->check_invariants(); }

 private:
  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override {
    Result<void*> pointer = inner_->allocate(bytes, options);
    const Recording::Block block{bytes, options.alignment, detail::effective_tag(options.tag)};
    if (pointer && *pointer != nullptr) {
      record_held();
      recording_.allocated(*pointer, block, options.stream);
    } else if (!pointer && pointer.error().code() == ErrorCode::kOutOfMemory) {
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
};

}  // namespace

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
