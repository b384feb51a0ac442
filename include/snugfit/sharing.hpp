/// @file
/// Blocks that several processes of one user have at once, with no copy. Only CUDA device memory.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "snugfit/allocator.hpp"

namespace snugfit {

/// The most characters in a handle.
inline constexpr std::size_t kMaxHandleLength = 159;
/// The most characters in an import's note.
inline constexpr std::size_t kMaxNoteLength = 127;

/// For export_block.
struct ExportOptions {
  /// Wait for the device's queued work, so that importers find the bytes written. Without it, order
  /// their use after the writes yourself.
  bool wait = true;
};

/// Gives a line of text with which other processes can import the live block at `pointer`, until it
/// is freed or shrinks. A block's handle is the same each time, unless it has grown.
///
/// While any process has it imported, its bytes stay where they are: a free takes effect only once
/// the last has let go or died, it cannot shrink, its group cannot sleep, and the allocator lives.
/// That holds for calls through `allocator`, and not for those on a layer beneath it.
Result<std::string> export_block(const std::shared_ptr<Allocator>& allocator, void* pointer,
                                 const ExportOptions& options = {}) noexcept;

/// For ImportedBlock::open.
struct ImportOptions {
  /// How long the exporter may leave a question unanswered.
  std::chrono::milliseconds timeout{30'000};
  /// What on_abandoned_import hears in the exporter, if this process ends without letting go.
  std::string_view note{};
};

/// Another process's block, at an address of this one. It counts against no limit here.
class ImportedBlock {
 public:
  /// `device` must be the hardware that the block lies on. Fails with kMalformedInput for what is
  /// no handle, kInvalidArgument for another device's, kNotFound if the block or its process has
  /// gone, and kIoError if that does not answer.
  static Result<ImportedBlock> open(std::shared_ptr<Device> device, std::string_view handle,
                                    const ImportOptions& options = {}) noexcept;

  ImportedBlock(ImportedBlock&& other) noexcept;
  ImportedBlock& operator=(ImportedBlock&& other) noexcept;
  /// Closes it. What cannot be closed now, as during a capture, is when the next import is.
  ~ImportedBlock();

  /// Null once it is closed.
  void* address() const noexcept;
  /// 0 once it is closed.
  std::size_t bytes() const noexcept;

  /// Waits for the device's queued work, and lets go. If it cannot wait, the block stays open.
  Status close() noexcept;

 private:
  class Mapping;

  explicit ImportedBlock(std::unique_ptr<Mapping> mapping) noexcept;

  std::unique_ptr<Mapping> mapping_;
};

/// Whether the text is meant as a handle from export_block, be it sound or not.
bool looks_like_a_handle(std::string_view text) noexcept;

/// Subscribes to the notes of imports whose process ended without letting go, for a program that
/// counts references of its own. It is called on a thread of the library's, and must not throw.
/// Importers get no answer meanwhile, and a request that would fail waits up to a second for it.
Subscription on_abandoned_import(std::function<void(std::string_view note)> callback);

}  // namespace snugfit
