#pragma once

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <unordered_map>

#include "client.hpp"
#include "shim_lock.hpp"

namespace snugfit::hooks {

/// A limit for a framework that survives only some refusals. The other requests go to the heap when
/// the pool is full, and count against those that can be refused until the program has had an
/// error. Not for longer: a cache may keep such a block, and the program could then do nothing at
/// all.
class Overdraft {
 public:
  explicit Overdraft(Client& client) : client_(client) {}

  /// `can_be_refused()` is asked only at the limit.
  template <typename Test>
  Result<void*> allocate(std::size_t bytes, std::size_t alignment, Test can_be_refused) {
    if (takes_the_room(bytes) && can_be_refused()) {
      if (const std::optional<Error> cause = settle())
        return cause->followed_by("\n  That request could not be refused, so this one is.");
    }
    Result<void*> block = client_.allocate(bytes, {.alignment = alignment});
    if (block) return block;
    if (can_be_refused()) {
      settle();
      return block;
    }
    void* pointer = nullptr;
    if (posix_memalign(&pointer, std::max(alignment, sizeof pointer), bytes) != 0) return block;
    client_.note_left_alone("it passed the limit where a refusal would have crashed it");
    const ShimLock lock;
    owed_.emplace(pointer, bytes);
    cause_ = block.error();
    owed_bytes_ += bytes;
    last_thread_ = pthread_self();
    ++count_;
    return pointer;
  }

  void deallocate(void* pointer) {
    if (client_.deallocate(pointer)) return;
    const ShimLock lock;
    if (const auto entry = owed_.extract(pointer)) owed_bytes_ -= entry.mapped();
    std::free(pointer);
  }

  /// The program is about to get an error. Gives the pool's last refusal that it has not heard of.
  std::optional<Error> settle() {
    const ShimLock lock;
    owed_.clear();
    owed_bytes_ = 0;
    return std::exchange(cause_, std::nullopt);
  }

  // Of the requests that have gone to the heap.
  const std::atomic<std::uint64_t>& count() const noexcept { return count_; }
  pthread_t last_thread() const noexcept { return last_thread_; }

 private:
  /// Whether a request fits under the limit only if what is owed is left out.
  bool takes_the_room(std::size_t bytes) const {
    const std::size_t owed = owed_bytes_;
    if (owed == 0) return false;
    const Stats stats = client_.stack().top->stats();
    const std::size_t room = stats.limit_bytes - std::min(stats.limit_bytes, stats.live_bytes);
    return bytes <= room && owed > room - bytes;
  }

  Client& client_;
  std::atomic<std::size_t> owed_bytes_{0};
  std::atomic<std::uint64_t> count_{0};
  std::atomic<pthread_t> last_thread_{};
  // These two need the ShimLock.
  std::unordered_map<void*, std::size_t> owed_;
  std::optional<Error> cause_;
};

}  // namespace snugfit::hooks
