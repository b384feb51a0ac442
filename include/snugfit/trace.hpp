#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "snugfit/bytes.hpp"
#include "snugfit/out_of_memory.hpp"
#include "snugfit/result.hpp"

namespace snugfit {

/// The most rows that one Trace holds. Past this or the next three limits, a row is refused.
inline constexpr std::size_t kMaxTraceRows = 200'000'000;
inline constexpr std::size_t kMaxTraceStreams = 4096;  ///< On each device.
inline constexpr std::size_t kMaxTraceDevices = 256;
inline constexpr std::size_t kMaxTraceTagBytes = 4096;  ///< The length of one tag.
/// The most different notes, the most frames, and the most different tags. Further tags count as
/// one, with a warning.
inline constexpr std::size_t kMaxTraceTexts = 1'000'000;
/// The same bound on the sum of their lengths.
inline constexpr std::size_t kMaxTraceTextBytes = std::size_t{256} << 20;

/// What a row of a trace says. The numbers are stable.
enum class TraceOp : std::uint8_t {
  // Events: what the program asked for.
  kAlloc = 1,   ///< A request that succeeded.
  kFree = 2,    ///< On any stream, not only the one it was allocated on.
  kUse = 3,     ///< Another stream uses a live block.
  kFailed = 4,  ///< A request that the original allocator refused.
  // Readings: what the original run reported at this point.
  kHeld = 5,       ///< Bytes that the original allocator held.
  kAvailable = 6,  ///< Bytes more that its allocator could have taken from the device.
  kCapacity = 7,   ///< The size of its device, or its limit if that was lower.
  kNote = 8,       ///< The tag is "key=value".
  // More events.
  kResize = 9,         ///< A live block gets a new size, and keeps its contents.
  kFailedResize = 10,  ///< A resize that the original allocator refused. The block is unchanged.
  // Events of a group. Each has a block of 0 bytes, which is never live, to name the group.
  kSleep = 11,       ///< A group's blocks have no memory, and do not count as live, until it wakes.
  kWake = 12,        ///< The group has its memory back.
  kFailedWake = 13,  ///< A wake that the original allocator refused.
  kKeep = 14,        ///< The group's memory, free or not, stays in place, as a graph's does.
  kUnkeep = 15,      ///< It is an ordinary group again.
  kRelease = 16,     ///< The group ends. Its live blocks stay.
  // More readings.
  kStep = 17,    ///< One of the program's steps has just ended.
  kMapped = 18,  ///< Bytes of its parameters that lay outside the allocator, as in mapped files.
  // What blocks are for. These add neither an event nor a reading.
  kFrame = 19,  ///< The tag is a place in the program, called from `stack`. Ids count up from 1.
  kKind = 20,   ///< A live block has been of `kind` all along.
};

/// The name in a file's `op` column.
const char* to_string(TraceOp op) noexcept;

/// One row of a trace file.
struct TraceRow {
  TraceOp op = TraceOp::kAlloc;
  /// Any number, such as an address, that no other live block of the device has.
  std::uint64_t id = 0;
  std::size_t bytes = 0;      ///< A free or a use repeats the block's size, or gives 0.
  std::uint64_t stream = 0;   ///< Any number, such as a handle.
  std::size_t alignment = 0;  ///< A power of two, or 0 for the default.
  std::string_view tag{};
  std::uint32_t device = 0;  ///< Below kMaxTraceDevices.
  /// As in AllocationOptions. A resize may give the block a new one, and 0 keeps what it has.
  std::size_t max_bytes = 0;
  /// Of a request or a group's event: any number, or 0 for none. A release frees it for reuse.
  std::uint64_t group = 0;
  std::uint32_t stack = 0;  ///< Of a request: the id of its innermost frame, or 0 for none.
  std::string_view kind{};  ///< What a request is for, such as "parameters".
};

/// A place in the program, as one link of a call stack.
struct TraceFrame {
  std::string_view text{};
  std::uint32_t caller = 0;  ///< An earlier frame's id, or 0.
};

/// What an alloc or a failed request asked for.
struct TraceBlock {
  std::size_t bytes = 0;
  std::uint32_t tag = 0;  ///< For Trace::tag_name; 0 is none.
  std::uint8_t alignment_log2 = 0;
  std::uint8_t device = 0;

  std::size_t alignment() const noexcept { return std::size_t{1} << alignment_log2; }
};

/// What a resize asked for.
struct TraceSize {
  std::size_t bytes = 0;
  std::size_t max_bytes = 0;  ///< The block's from then on, or 0.
};

/// One thing that the program asked for.
struct TraceEvent {
  std::uint32_t block = 0;   ///< An index into Trace::blocks.
  std::uint16_t stream = 0;  ///< Each device's are numbered from 0, in order of appearance.
  TraceOp op = TraceOp::kAlloc;
};

/// A figure that the original run reported.
struct TraceReading {
  std::size_t bytes = 0;
  std::uint32_t events_before = 0;  ///< How many of Trace::events precede it.
  TraceOp op = TraceOp::kHeld;
  std::uint8_t device = 0;
};

/// A program's requests in order, at 8 bytes an event and 16 a block. It is always consistent:
/// every free, use and resize names a live block. Const calls are thread-safe.
class Trace {
 public:
  Trace() noexcept;
  Trace(Trace&& other) noexcept;
  Trace& operator=(Trace&& other) noexcept;
  ~Trace();

  /// Takes constant time on average. A row that breaks a rule or a limit is kMalformedInput, and
  /// adds no event.
  Status append(const TraceRow& row) noexcept;
  /// Whether a block with this TraceRow::id is live after the rows so far.
  bool is_live(std::uint64_t id, std::uint32_t device = 0) const noexcept;
  /// Adds to warnings(), which keeps the first hundred.
  Status add_warning(std::string_view text) noexcept;

  std::span<const TraceEvent> events() const noexcept;
  std::span<const TraceBlock> blocks() const noexcept;
  /// One for each kResize and kFailedResize event, in their order.
  std::span<const TraceSize> resizes() const noexcept;
  /// What the block was allocated with, or 0.
  std::size_t max_bytes(std::uint32_t block) const noexcept;
  /// The block's group, numbered from 1 in order of appearance, or 0.
  std::uint32_t group(std::uint32_t block) const noexcept;
  /// The frame with id n is at n - 1.
  std::span<const TraceFrame> frames() const noexcept;
  /// The id of the block's innermost frame, or 0.
  std::uint32_t stack(std::uint32_t block) const noexcept;
  /// The last that the trace gave the block, or empty.
  std::string_view kind(std::uint32_t block) const noexcept;
  std::span<const TraceReading> readings() const noexcept;
  /// The kNote rows, by key.
  const std::map<std::string, std::string>& notes() const noexcept;
  /// What a reader could read past but the user should know, such as a cut-off file.
  std::span<const std::string> warnings() const noexcept;
  /// The name behind a TraceBlock::tag.
  std::string_view tag_name(std::uint32_t tag) const noexcept;
  /// The devices that have events, ascending.
  std::span<const std::uint32_t> devices() const noexcept;
  /// The most that any one device has.
  std::size_t stream_count() const noexcept;

  /// Over all devices, and without failed requests and sleeping groups.
  std::size_t peak_live_bytes() const noexcept;
  /// The number of events after which that peak is first reached.
  std::size_t events_to_peak() const noexcept;
  /// The largest kHeld reading, or 0.
  std::size_t original_peak_held_bytes() const noexcept;

  /// The blocks live and awake after the first `event_count` events, by tag, largest first.
  Result<std::vector<Holder>> holders_after(std::size_t event_count) const noexcept;
  /// One device's events and readings, with all notes, frames and warnings. A replay needs one
  /// device.
  Result<Trace> select_device(std::uint32_t device) const noexcept;

 private:
  struct Data;

  const Data& data() const noexcept;

  std::unique_ptr<Data> data_;
};

}  // namespace snugfit
