#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

#include "core/descriptor.hpp"
#include "core/fork.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/trace.hpp"
#include "trace/record/annotations.hpp"

namespace snugfit::detail {

/// Turns what happens to one allocator's blocks into the rows of a file. It is thread-safe, and
/// any trouble ends the recording instead of reaching the caller.
class Recording {
 public:
  struct Block {
    std::size_t bytes = 0;
    std::size_t alignment = 0;
    Tag tag{};
    std::size_t max_bytes = 0;
    Group group{};
    RequestOrigin origin{};
    std::uint64_t stream = 0;
    std::uint64_t id = 0;
    /// While there is one the block may have moved, so its address may be another block's.
    int resizes_under_way = 0;
  };

  /// A call of resize or reallocate, from before the allocator gets it until after it returns.
  struct Resize {
    const void* pointer = nullptr;
    std::size_t bytes = 0;
    const StreamRef& stream;
    std::optional<Block> before{};  ///< None if the block is not one that was recorded.
    bool is_written = false;
  };

  Recording(std::string pattern, const DeviceInfo& device);
  ~Recording();

  Status start();

  void allocated(const void* pointer, const Block& block, const StreamRef& stream) noexcept;
  /// Returns the block, if it is one that was recorded.
  std::optional<Block> freeing(const void* pointer, const StreamRef& stream) noexcept;
  /// Brings back a block whose free was refused.
  void still_live(const void* pointer, const Block& block) noexcept;
  void used(const void* pointer, const StreamRef& stream) noexcept;
  void failed(const Block& block, const StreamRef& stream, const OutOfMemoryReport* why) noexcept;
  /// Writes a shrink at once. One of resized and not_resized must follow.
  Resize resizing(const void* pointer, std::size_t bytes, const StreamRef& stream) noexcept;
  /// The block now lies at `pointer`. A `max_bytes` of 0 keeps the one that it had.
  void resized(const Resize& resize, const void* pointer, std::size_t max_bytes) noexcept;
  void not_resized(const Resize& resize) noexcept;
  /// Follows not_resized, if memory ran out.
  void failed_resize(const Resize& resize, const OutOfMemoryReport* why) noexcept;
  void group_changed(Group group, GroupChange change, const OutOfMemoryReport* why) noexcept;
  void held(std::size_t bytes) noexcept;
  bool set_kind(const void* pointer, const char* kind) noexcept;
  void add_fact(const TraceRow& row) noexcept;

  Status flush() noexcept;
  Status close() noexcept;
  std::string path() const;

 private:
  enum class State { kEnded, kRecording, kInherited };

  /// Runs `body` under the lock, unless the recording has ended.
  template <typename Body>
  void record(Body body) noexcept;

  // These need mutex_.
  Status open();
  void add_block(const void* pointer, Block block);
  void place(const void* pointer, const Block& block);
  /// Takes the block out of the books, unless it was freed during the call.
  std::optional<Block> end_resize(const Resize& resize);
  void add_resize_row(TraceOp op, const Block& block, std::size_t bytes, const StreamRef& stream);
  void add_failure_readings(const OutOfMemoryReport* why);
  void add_request_row(TraceOp op, const Block& block);
  void add_group_row(TraceOp op, Group group);
  void add_row(TraceRow row);
  /// Writes the frames that the file does not have yet.
  std::uint32_t stack_number(const CallSite* site);
  std::uint64_t stream_number(const StreamRef& stream);
  /// A call on a block that names no stream means the block's own.
  std::uint64_t stream_number(const StreamRef& stream, const Block& block);
  Status write_out();
  void give_up(const Error& error) noexcept;
  void leave_file_to_parent() noexcept;

  const std::string pattern_;
  const DeviceInfo& device_;
  mutable std::mutex mutex_;
  State state_ = State::kEnded;
  Status status_;
  Descriptor file_;
  std::string unwritten_;
  std::chrono::steady_clock::time_point write_by_;
  std::unordered_map<const void*, Block> live_;
  /// By id, the blocks whose old address was handed out before their new one was recorded.
  std::unordered_map<std::uint64_t, Block> moved_;
  std::unordered_map<NativeStream, std::uint64_t> streams_;
  std::unordered_map<const CallSite*, std::uint32_t> stacks_;
  std::set<Group> sleeping_;  // For a forked child.
  std::uint64_t next_id_ = 0;
  std::size_t held_bytes_ = 0;
  ForkHooks fork_hooks_;
};

}  // namespace snugfit::detail
