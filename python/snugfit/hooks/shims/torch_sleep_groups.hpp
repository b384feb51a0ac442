#pragma once

#include <cstdint>
#include <mutex>
#include <set>

namespace snugfit::hooks {

/// The number of a snugfit.torch.group. 0 is none.
using SleepGroup = std::uint64_t;

/// Which group each thread is in, and which sleep. A group sleeps even where it has no memory yet.
class SleepGroups {
 public:
  static inline thread_local SleepGroup entered = 0;

  static bool is_asleep(SleepGroup group) {
    if (group == 0) return false;
    const std::lock_guard lock(mutex_);
    return asleep_.contains(group);
  }

  static void set_asleep(SleepGroup group, bool is_asleep) {
    const std::lock_guard lock(mutex_);
    if (is_asleep) asleep_.insert(group);
    if (!is_asleep) asleep_.erase(group);
  }

 private:
  static inline std::mutex& mutex_ = *new std::mutex;
  static inline std::set<SleepGroup>& asleep_ = *new std::set<SleepGroup>;
};

}  // namespace snugfit::hooks
