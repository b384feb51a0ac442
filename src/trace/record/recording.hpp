#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "core/fork.hpp"
#include "snugfit/allocator.hpp"
#include "snugfit/trace.hpp"
#include "trace/file/descriptor.hpp"

namespace snugfit::detail {

/// Turns what happens to one allocator's blocks into the rows of a file. It is thread-safe, and
/// any trouble ends the recording instead of reaching the caller.
class Recording {
 public:
  struct Block {
    std::size_t bytes = 0;
    std::size_t alignment = 0;
    Tag tag{};
    std::uint64_t stream = 0;
    std::uint64_t id = 0;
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
  void held(std::size_t bytes) noexcept;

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
  void add_request_row(TraceOp op, const Block& block);
  void add_row(TraceRow row);
  std::uint64_t stream_number(const StreamRef& stream);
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
  std::unordered_map<NativeStream, std::uint64_t> streams_;
  std::uint64_t next_id_ = 0;
  std::size_t held_bytes_ = 0;
  ForkHooks fork_hooks_;
};

}  // namespace snugfit::detail
