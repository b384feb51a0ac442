#pragma once

#include <optional>
#include <string_view>
#include <utility>

namespace snugfit {

struct OutOfMemoryReport;

/// The kind of an Error. The numbers are stable: the C API and plug-ins use them too.
enum class ErrorCode {
  kOutOfMemory = 1,           ///< Resource exhausted: the request does not fit.
  kInvalidArgument = 2,       ///< Any bad argument without a code of its own below.
  kSizeOverflow = 3,          ///< A size or count that no address space could hold.
  kBadAlignment = 4,          ///< An alignment that is no power of two.
  kDoubleFree = 5,            ///< The pointer lies in this allocator's free memory.
  kForeignPointer = 6,        ///< The pointer is not this allocator's.
  kInteriorPointer = 7,       ///< The pointer lies inside a live block, not at its start.
  kNotFound = 8,              ///< No such device, stream, memory space or file.
  kUnsupported = 9,           ///< The device or allocator lacks the ability.
  kFailedPrecondition = 10,   ///< Right call, wrong moment.
  kDeviceError = 11,          ///< The driver failed for a reason other than lack of memory.
  kCapturing = 12,            ///< The call would break a graph capture.
  kForked = 13,               ///< The device cannot be used in a forked child.
  kCorruption = 14,           ///< A guard or an invariant check found damage.
  kMalformedInput = 15,       ///< A file that does not follow its format.
  kIoError = 16,              ///< A file or another process could not be read, written or reached.
  kHostMemoryExhausted = 17,  ///< The host heap could not hold the allocator's own books.
  kPastMaxBytes = 18,         ///< A resize beyond the block's max_bytes.
  kNoRoomInPlace = 19,        ///< The addresses that a block would grow into are not free.
};

/// A lower-case name such as "out_of_memory".
const char* to_string(ErrorCode code) noexcept;

/// An immutable failure, one pointer wide. Copying one never allocates, and making one never
/// throws: without memory for its text it becomes kHostMemoryExhausted.
class Error {
 public:
  Error(ErrorCode code, std::string_view message) noexcept;
  /// kOutOfMemory, with the report's explanation as its message.
  explicit Error(const OutOfMemoryReport& report) noexcept;
  /// kHostMemoryExhausted, made with no use of the heap.
  static Error host_memory_exhausted() noexcept;

  Error(const Error& other) noexcept;
  Error(Error&& other) noexcept : details_(std::exchange(other.details_, nullptr)) {}
  Error& operator=(Error other) noexcept {
    std::swap(details_, other.details_);
    return *this;
  }
  ~Error() {
    if (details_ != nullptr) drop();
  }

  ErrorCode code() const noexcept;
  /// Valid as long as this error or a copy of it.
  const char* message() const noexcept;
  /// The figures behind an allocator's kOutOfMemory; otherwise null.
  const OutOfMemoryReport* report() const noexcept;
  /// The same failure, with `text` at the end of its message.
  Error followed_by(std::string_view text) const noexcept;
  /// Throws it as a BadResultAccess.
  [[noreturn]] void raise() const;

 private:
  template <typename T>
  friend class Result;
  struct Details;

  Error() noexcept = default;
  void drop() noexcept;

  Details* details_ = nullptr;
};

/// What Result::value() throws on a failure.
class BadResultAccess : public std::bad_optional_access {
 public:
  explicit BadResultAccess(Error error) noexcept : error_(std::move(error)) {}
  const char* what() const noexcept override;
  const Error& error() const noexcept { return error_; }

 private:
  Error error_;
};

}  // namespace snugfit
