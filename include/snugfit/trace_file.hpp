#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "snugfit/result.hpp"
#include "snugfit/trace.hpp"

namespace snugfit {

/// The newest version that is read or written.
inline constexpr int kTraceFormatVersion = 4;
/// A longer row is refused.
inline constexpr std::size_t kMaxTraceRowBytes = 65536;
/// The header must be among this many rows that are not blank.
inline constexpr std::size_t kMaxTraceTitleRows = 100;

/// Reads a trace file that arrives in pieces of any size. A fault is kMalformedInput and names its
/// line; a newer format version is kUnsupported. A file that was cut off is read up to its last
/// whole row, with a warning.
class TraceReader {
 public:
  TraceReader() noexcept;
  TraceReader(TraceReader&& other) noexcept;
  TraceReader& operator=(TraceReader&& other) noexcept;
  ~TraceReader();

  /// Takes the file's next piece. After a failure, feed and finish give the same error again.
  Status feed(std::string_view bytes) noexcept;
  /// Ends the file; the reader is then as new.
  Result<Trace> finish() noexcept;

 private:
  struct State;

  std::unique_ptr<State> state_;
  Status status_;
};

/// Reads a whole file's contents.
Result<Trace> parse_trace(std::string_view bytes) noexcept;
/// Reads the file at `path`, under the rules of TraceReader.
Result<Trace> read_trace(const std::string& path) noexcept;

/// Hands the file's text to `write` in pieces, and stops at its first failure. Blocks and streams
/// are numbered from 0. It is written in the oldest version that has all its ops.
Status format_trace(const Trace& trace,
                    const std::function<Status(std::string_view)>& write) noexcept;
/// A file that is already at `path` is replaced only once the new one is whole.
Status write_trace(const Trace& trace, const std::string& path) noexcept;

}  // namespace snugfit
