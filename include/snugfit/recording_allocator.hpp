#pragma once

#include <memory>
#include <string>

#include "snugfit/allocator.hpp"

namespace snugfit {

/// Passes every call to another allocator, and writes a trace of the requests.
///
/// Trouble with the file ends the recording, with one line on stderr, and never fails a request.
/// A killed process loses at most its last 4 KiB of rows. A normal exit ends the file properly,
/// even if the recorder is never destroyed.
class RecordingAllocator : public Allocator {
 public:
  /// In `path`, {pid}, {rank} and {device} are filled in. Only the trace of a job that has ended is
  /// replaced. If the file is a running job's trace, such as an earlier one of this process, the
  /// process id is added to the name; any other file is kInvalidArgument. A forked child records to
  /// a file of its own if `path` has {pid}, and otherwise not at all.
  static Result<std::shared_ptr<RecordingAllocator>> create(std::shared_ptr<Allocator> inner,
                                                            const std::string& path) noexcept;

  /// The allocator that it passes calls to.
  virtual const std::shared_ptr<Allocator>& inner() const noexcept = 0;
  /// The file being written, or last written.
  virtual Result<std::string> path() const noexcept = 0;

  /// Writes out the rows so far. Returns the error that ended the recording, if one did.
  virtual Status flush() noexcept = 0;
  /// Flushes and ends the file. Later requests are passed on unrecorded.
  virtual Status close() noexcept = 0;

 protected:
  RecordingAllocator() = default;
};

}  // namespace snugfit
