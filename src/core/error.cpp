#include "snugfit/error.hpp"

#include <atomic>
#include <memory>
#include <new>
#include <string>

#include "snugfit/out_of_memory.hpp"

namespace snugfit {

struct Error::Details {
  ErrorCode code;
  std::string message;
  std::unique_ptr<OutOfMemoryReport> report{};
  std::atomic<std::size_t> references{1};
};

Error Error::host_memory_exhausted() noexcept {
  // Lives in static storage and keeps a reference to itself, so it needs no heap and never dies.
  alignas(Details) static unsigned char storage[sizeof(Details)];
  static auto* const details = new (storage) Details{ErrorCode::kHostMemoryExhausted, {}};
  ++details->references;
  Error error;
  error.details_ = details;
  return error;
}

// Later, another thread's fork could come in the middle of making it.
[[maybe_unused]] static const bool made_on_loading = (Error::host_memory_exhausted(), true);

Error::Error(ErrorCode code, std::string_view message) noexcept {
  try {
    details_ = new Details{code, std::string(message)};
  } catch (const std::bad_alloc&) {
    *this = host_memory_exhausted();
  }
}

Error::Error(const OutOfMemoryReport& report) noexcept {
  try {
    details_ = new Details{ErrorCode::kOutOfMemory, explain(report),
                           std::make_unique<OutOfMemoryReport>(report)};
  } catch (const std::bad_alloc&) {
    *this = host_memory_exhausted();
  }
}

Error::Error(const Error& other) noexcept : details_(other.details_) {
  if (details_ != nullptr) ++details_->references;
}

void Error::drop() noexcept {
  if (--details_->references == 0) delete details_;
}

ErrorCode Error::code() const noexcept {
  return details_ != nullptr ? details_->code : ErrorCode{};
}

const char* Error::message() const noexcept {
  if (details_ == nullptr) return "no error";
  if (details_->code == ErrorCode::kHostMemoryExhausted && details_->message.empty()) {
    return "the host has no memory left for the allocator's own books";
  }
  return details_->message.c_str();
}

const OutOfMemoryReport* Error::report() const noexcept {
  return details_ != nullptr ? details_->report.get() : nullptr;
}

Error Error::followed_by(std::string_view text) const noexcept {
  try {
    auto figures = report() != nullptr ? std::make_unique<OutOfMemoryReport>(*report()) : nullptr;
    Error longer;
    longer.details_ = new Details{code(), std::string(message()).append(text), std::move(figures)};
    return longer;
  } catch (const std::bad_alloc&) {
    return *this;
  }
}

void Error::raise() const { throw BadResultAccess(*this); }

const char* BadResultAccess::what() const noexcept { return error_.message(); }

const char* to_string(ErrorCode code) noexcept {
  switch (code) {
    case ErrorCode::kOutOfMemory:
      return "out_of_memory";
    case ErrorCode::kInvalidArgument:
      return "invalid_argument";
    case ErrorCode::kSizeOverflow:
      return "size_overflow";
    case ErrorCode::kBadAlignment:
      return "bad_alignment";
    case ErrorCode::kDoubleFree:
      return "double_free";
    case ErrorCode::kForeignPointer:
      return "foreign_pointer";
    case ErrorCode::kInteriorPointer:
      return "interior_pointer";
    case ErrorCode::kNotFound:
      return "not_found";
    case ErrorCode::kUnsupported:
      return "unsupported";
    case ErrorCode::kFailedPrecondition:
      return "failed_precondition";
    case ErrorCode::kDeviceError:
      return "device_error";
    case ErrorCode::kCapturing:
      return "capturing";
    case ErrorCode::kForked:
      return "forked";
    case ErrorCode::kCorruption:
      return "corruption";
    case ErrorCode::kMalformedInput:
      return "malformed_input";
    case ErrorCode::kIoError:
      return "io_error";
    case ErrorCode::kHostMemoryExhausted:
      return "host_memory_exhausted";
    case ErrorCode::kPastMaxBytes:
      return "past_max_bytes";
    case ErrorCode::kNoRoomInPlace:
      return "no_room_in_place";
  }
  return "unknown";
}

}  // namespace snugfit
