#include <list>

#include "allocator/sharing/exporter_link.hpp"
#include "core/caller.hpp"
#include "core/text.hpp"

namespace snugfit {

using detail::Address;
using detail::BlockHandle;
using detail::ImportQuestion;

/// A hold in the exporter, and what has been mapped of its block. Destroying it undoes both, so no
/// queued work may use it by then.
class ImportedBlock::Mapping {
 public:
  /// Those whose destructor could not wait for queued work.
  struct LeftOpen {
    detail::ForkSafeMutex mutex{detail::LockRank::kLeaf};
    std::list<std::unique_ptr<Mapping>> mappings;
  };

  Mapping(std::shared_ptr<Device> device, std::shared_ptr<detail::ExporterLink> link,
          std::size_t bytes, std::chrono::milliseconds timeout)
      : device_(std::move(device)), link_(std::move(link)), bytes_(bytes), timeout_(timeout) {}
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  ~Mapping() {
    if (is_inherited()) return;
    (void)detail::catching([&]() -> Status {
      if (base_ == 0) return {};
      detail::Sharing& sharing = *detail::sharing_if_any(*device_);
      return handles_.empty() ? sharing.close_region(base_)
                              : sharing.unmap_imported(base_, handles_);
    });
    for (const PhysicalHandle& handle : handles_)
      (void)detail::catching([&] { return device_->release_handle(handle); });
    link_->let_go(id_, timeout_);
  }

  void* address() const noexcept { return detail::to_pointer(base_ + lead_bytes_); }
  std::size_t bytes() const noexcept { return bytes_; }

  Status map(std::uint64_t ticket, std::string_view note) {
    ImportQuestion question{ImportQuestion::Kind::kHold, id_, ticket, bytes_};
    note.copy(question.note.data(), kMaxNoteLength);
    detail::Sharing& sharing = *detail::sharing_if_any(*device_);
    std::vector<detail::Descriptor> descriptors;
    for (std::size_t imported = 0; question.offset < bytes_;) {
      const Result<detail::ExportAnswer> answer = link_->ask(question, timeout_, descriptors);
      if (!answer) return answer.error();
      if (imported == 0) lead_bytes_ = answer->lead_bytes;
      if (answer->is_region != 0) return start_at(sharing.open_region(answer->token));
      if (descriptors.empty() || descriptors.size() != answer->piece_count)
        return Error(ErrorCode::kIoError, "this process has too many files open (ulimit -n)");
      for (std::size_t index = 0; index < descriptors.size(); ++index) {
        SNUGFIT_TRY(add_handle(descriptors[index], answer->piece_bytes[index]));
        imported += answer->piece_bytes[index];
      }
      question.kind = ImportQuestion::Kind::kMorePieces;
      question.offset = imported - lead_bytes_;
    }
    return start_at(sharing.map_imported(handles_));
  }

  /// The exporter may hand the bytes to another block as soon as it hears.
  Status wait_for_queued_work() const {
    if (is_inherited()) return {};
    return detail::interruptibly([device = device_] { return device->synchronize(); });
  }

  static void leave_open(std::unique_ptr<Mapping>& mapping) {
    auto& left = detail::process_wide<LeftOpen>();
    const std::lock_guard lock(left.mutex);
    left.mappings.push_back(std::move(mapping));
  }

  static void close_those_left_open() {
    auto& left = detail::process_wide<LeftOpen>();
    std::list<std::unique_ptr<Mapping>> mappings;
    {
      const std::lock_guard lock(left.mutex);
      mappings.swap(left.mappings);
    }
    const detail::ScopeExit put_back([&] {
      const std::lock_guard lock(left.mutex);
      left.mappings.splice(left.mappings.begin(), mappings);
    });
    while (!mappings.empty() && mappings.front()->wait_for_queued_work()) mappings.pop_front();
  }

 private:
  /// The hold is the parent's, and the driver is out of reach.
  bool is_inherited() const noexcept { return generation_ != detail::fork_generation(); }

  Status add_handle(const detail::Descriptor& descriptor, std::size_t bytes) {
    if (handles_.size() == handles_.capacity()) handles_.reserve(2 * handles_.size() + 1);
    const Result<PhysicalHandle> handle =
        detail::sharing_if_any(*device_)->import_handle(descriptor, bytes);
    if (!handle) return handle.error();
    handles_.push_back(*handle);
    return {};
  }

  Status start_at(const Result<Address>& base) {
    if (!base) return base.error();
    base_ = *base;
    return {};
  }

  const std::shared_ptr<Device> device_;
  const std::shared_ptr<detail::ExporterLink> link_;
  const std::size_t bytes_;
  const std::chrono::milliseconds timeout_;
  const std::uint64_t id_ = link_->new_import_id();
  const std::uint64_t generation_ = detail::fork_generation();
  std::vector<PhysicalHandle> handles_;  // None for a region.
  Address base_ = 0;
  std::size_t lead_bytes_ = 0;
};

namespace {

Result<BlockHandle> check_import(Device* device, std::string_view text,
                                 const ImportOptions& options) {
  const auto invalid = [](std::string_view why) { return Error(ErrorCode::kInvalidArgument, why); };
  if (device == nullptr) return invalid("an import needs a device");
  if (options.timeout.count() <= 0) return invalid("an import's timeout must be more than 0");
  if (options.note.size() > kMaxNoteLength || options.note.find('\0') != options.note.npos)
    return invalid("an import's note is text of " + std::to_string(kMaxNoteLength) +
                   " bytes at most");
  Result<BlockHandle> handle = BlockHandle::parse(text);
  if (!handle) return handle;
  const Result<detail::Sharing*> sharing = detail::sharing_of(*device);
  if (!sharing) return sharing.error();
  if (handle->device != (*sharing)->identity()) {
    return invalid("the block lies on another device, " + detail::printable(handle->device) +
                   ", and this process's " + device->info().name + " is " + (*sharing)->identity() +
                   "; CUDA_VISIBLE_DEVICES may number them differently in the two processes");
  }
  // A forked child is refused here, before it touches its parent's connections.
  SNUGFIT_TRY(device->free_bytes());
  return handle;
}

}  // namespace

Result<ImportedBlock> ImportedBlock::open(std::shared_ptr<Device> device, std::string_view handle,
                                          const ImportOptions& options) noexcept {
  return detail::catching([&]() -> Result<ImportedBlock> {
    const Result<BlockHandle> block = check_import(device.get(), handle, options);
    if (!block) return block.error();
    const auto from_the_exporter = [&](const Error& error) {
      return Error(error.code(), "cannot import a block from process " +
                                     std::to_string(block->process) + ": " + error.message());
    };
    Mapping::close_those_left_open();
    const auto link = detail::ExporterLink::to(*block, options.timeout);
    if (!link) return from_the_exporter(link.error());
    auto mapping =
        std::make_unique<Mapping>(std::move(device), *link, block->bytes, options.timeout);
    if (const Status mapped = mapping->map(block->ticket, options.note); !mapped)
      return from_the_exporter(mapped.error());
    return ImportedBlock(std::move(mapping));
  });
}

ImportedBlock::ImportedBlock(std::unique_ptr<Mapping> mapping) noexcept
    : mapping_(std::move(mapping)) {}
ImportedBlock::ImportedBlock(ImportedBlock&& other) noexcept = default;

ImportedBlock& ImportedBlock::operator=(ImportedBlock&& other) noexcept {
  ImportedBlock(std::move(other)).mapping_.swap(mapping_);
  return *this;
}

ImportedBlock::~ImportedBlock() {
  if (close()) return;
  (void)detail::catching([&] {
    Mapping::leave_open(mapping_);
    return Status();
  });
  [[maybe_unused]] const Mapping* const lost = mapping_.release();  // Better than unmapped in use.
}

void* ImportedBlock::address() const noexcept { return mapping_ ? mapping_->address() : nullptr; }
std::size_t ImportedBlock::bytes() const noexcept { return mapping_ ? mapping_->bytes() : 0; }

Status ImportedBlock::close() noexcept {
  if (!mapping_) return {};
  return detail::catching([&]() -> Status {
    SNUGFIT_TRY(mapping_->wait_for_queued_work());
    mapping_.reset();
    Mapping::close_those_left_open();
    return {};
  });
}

}  // namespace snugfit
