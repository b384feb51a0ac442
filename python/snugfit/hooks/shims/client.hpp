#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>

#include "snugfit/config.hpp"

// What the extension and the shims, which are compiled on the user's machine, have in common.
namespace snugfit::hooks {

inline void raise_to(std::atomic<std::size_t>& peak, std::size_t bytes) noexcept {
  std::size_t known = peak;
  while (known < bytes && !peak.compare_exchange_weak(known, bytes)) {
  }
}

/// One framework's account with one device's pool. It is never destroyed, since frameworks free
/// memory from their own static destructors.
class Client {
 public:
  /// What is worth knowing of a process even if it is killed before it can give figures.
  enum class Milestone { kFirstAllocation, kRefusal };

  /// The extension's part. Each works with or without the interpreter lock.
  struct Host {
    /// For the request that follows: the user's own tag, in a trace its line, or none.
    Tag (*find_tag)() noexcept;
    void (*on_milestone)(Milestone) noexcept;
    Error (*place_refusal)(const Error& refusal, bool is_recorded) noexcept;
    void (*note_left_alone)(std::string_view what, std::string_view why) noexcept;
  };

  Client(const AllocatorStack& stack, std::string_view framework, const Host& host)
      : stack_(stack), tag_(framework), host_(host) {}

  const AllocatorStack& stack() const noexcept { return stack_; }
  std::string_view framework() const noexcept { return tag_.name(); }
  std::uint64_t allocation_count() const noexcept { return allocation_count_; }
  std::size_t live_bytes() const noexcept { return live_bytes_; }
  std::size_t peak_live_bytes() const noexcept { return peak_live_bytes_; }

  void note_left_alone(std::string_view why) const {
    host_.note_left_alone("some memory of " + std::string(framework()), why);
  }

  /// For a forked child: the count and the peak so far are its parent's.
  void start_counting_anew() noexcept {
    allocation_count_ = 0;
    peak_live_bytes_ = live_bytes_.load();
  }

  /// A block that gets no other tag has the framework's name.
  Result<void*> allocate(std::size_t bytes, AllocationOptions options = {}) noexcept {
    options.tag = host_.find_tag();
    if (options.tag == Tag()) options.tag = tag_;
    Result<void*> block = stack_.top->allocate(bytes, options);
    if (!block && block.error().code() == ErrorCode::kOutOfMemory) {
      host_.on_milestone(Milestone::kRefusal);
      return host_.place_refusal(block.error(), stack_.recorder != nullptr);
    }
    if (!block || bytes == 0) return block;
    if (++allocation_count_ == 1) host_.on_milestone(Milestone::kFirstAllocation);
    add_live(bytes);
    return block;
  }

  /// The block keeps its tag. One that cannot shrink stays as it is, since that serves as well.
  Result<void*> reallocate(const BlockInfo& old, std::size_t bytes) noexcept {
    Result<void*> block = stack_.top->reallocate(old.address, bytes);
    if (bytes <= old.requested_bytes) {
      if (!block) return old.address;
      live_bytes_ -= old.requested_bytes - bytes;
    } else if (block) {
      add_live(bytes - old.requested_bytes);
    } else if (block.error().code() == ErrorCode::kOutOfMemory) {
      host_.on_milestone(Milestone::kRefusal);
    } else {
      complain(block.error());
    }
    return block;
  }

  /// False if the pointer is not the pool's: it dates from before the hook. No framework lets a
  /// free fail, so other faults go to standard error.
  bool deallocate(void* pointer, const StreamRef& stream = {}) noexcept {
    const Result<BlockInfo> block = stack_.top->block_info(pointer);
    if (block) {
      live_bytes_ -= block->requested_bytes;
    } else if (block.error().code() == ErrorCode::kForeignPointer) {
      return false;
    }
    complain(stack_.top->deallocate(pointer, stream));
    return true;
  }

  static void complain(const Status& status) noexcept {
    if (status) return;
    // A guard prints its own findings, and a driver out of reach at exit or after fork is no fault.
    const ErrorCode code = status.error().code();
    if (code == ErrorCode::kCorruption || code == ErrorCode::kForked ||
        code == ErrorCode::kFailedPrecondition) {
      return;
    }
    std::fprintf(stderr, "snugfit: %s\n", status.error().message());
  }

 private:
  void add_live(std::size_t bytes) noexcept { raise_to(peak_live_bytes_, live_bytes_ += bytes); }

  const AllocatorStack stack_;
  const Tag tag_;
  const Host host_;
  std::atomic<std::uint64_t> allocation_count_{0};
  std::atomic<std::size_t> live_bytes_{0};
  std::atomic<std::size_t> peak_live_bytes_{0};
};

/// Finds or makes an account, and the device's pool with it. Needs no interpreter lock.
using OpenClient = Result<Client*> (*)(std::string_view framework,
                                       std::string_view device) noexcept;

}  // namespace snugfit::hooks
