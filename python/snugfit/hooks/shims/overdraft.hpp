#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "client.hpp"

namespace snugfit::hooks {

/// A limit for a framework that survives only some refusals. The other requests go to the heap when
/// the pool is full, and count against those that can be refused.
class Overdraft {
 public:
  explicit Overdraft(Client& client) : client_(client) {}

  /// `can_be_refused()` is asked only at the limit.
  template <typename Test>
  Result<void*> allocate(std::size_t bytes, std::size_t alignment, Test can_be_refused) {
    if (const std::size_t owed = owed_bytes_; takes_the_room(owed, bytes) && can_be_refused()) {
      return last_refusal().followed_by("\n  That request could not be refused. Such tensors " +
                                        ("now take " + format_bytes(owed)) +
                                        ", and leave no room for this one.");
    }
    Result<void*> block = client_.allocate(bytes, {.alignment = alignment});
    if (block || can_be_refused()) return block;
    void* pointer = nullptr;
    if (posix_memalign(&pointer, std::max(alignment, sizeof pointer), bytes) != 0) return block;
    client_.note_left_alone("it passed the limit where a refusal would have crashed it");
    const std::lock_guard lock(mutex_);
    sizes_.emplace(pointer, bytes);
    last_refusal_ = block.error();
    owed_bytes_ += bytes;
    ++count_;
    return pointer;
  }

  void deallocate(void* pointer) {
    if (client_.deallocate(pointer)) return;
    const std::lock_guard lock(mutex_);
    if (const auto entry = sizes_.extract(pointer)) owed_bytes_ -= entry.mapped();
    std::free(pointer);
  }

  /// Of the requests that have gone to the heap.
  const std::atomic<std::uint64_t>& count() const noexcept { return count_; }

  /// What the pool said to the last of them. There must have been one.
  Error last_refusal() {
    const std::lock_guard lock(mutex_);
    return *last_refusal_;
  }

 private:
  /// Whether a request fits under the limit only if what is owed is left out.
  bool takes_the_room(std::size_t owed, std::size_t bytes) const {
    if (owed == 0) return false;
    const Stats stats = client_.stack().top->stats();
    const std::size_t room = stats.limit_bytes - std::min(stats.limit_bytes, stats.live_bytes);
    return bytes <= room && owed > room - bytes;
  }

  Client& client_;
  std::atomic<std::size_t> owed_bytes_{0};
  std::atomic<std::uint64_t> count_{0};
  std::mutex mutex_;  // Guards the next two.
  std::unordered_map<void*, std::size_t> sizes_;
  std::optional<Error> last_refusal_;
};

}  // namespace snugfit::hooks
