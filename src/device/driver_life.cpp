#include "device/driver_life.hpp"

#include <cstdlib>

#include "core/fork.hpp"
#include "device/exit_watch.hpp"

namespace snugfit::detail {
namespace {

std::atomic<bool> exiting{false};

void begin_exit() noexcept { exiting = true; }

[[maybe_unused]] const bool watched_since_loading = watch_main_thread<begin_exit>();

}  // namespace

DriverLife::DriverLife(const void* driver, bool survives_fork) noexcept
    : driver_(driver), survives_fork_(survives_fork), generation_(fork_generation()) {}

DriverLife& DriverLife::of(const void* driver, bool survives_fork) {
  struct Lives {
    ForkSafeMutex mutex{LockRank::kLeaf};
    DriverLife* newest = nullptr;
  };
  auto& [mutex, newest] = process_wide<Lives>();
  const std::lock_guard lock(mutex);
  for (DriverLife* life = newest; life != nullptr; life = life->next_) {
    if (life->driver_ == driver && life->survives_fork_ == survives_fork) return *life;
  }
  auto* life = new DriverLife(driver, survives_fork);
  life->next_ = std::exchange(newest, life);
  return *life;
}

void DriverLife::watch_for_exit() noexcept {
  watch_main_thread<begin_exit>();
  if (!watching_.exchange(true)) std::atexit(begin_exit);  // For an exit from another thread.
}

bool DriverLife::callable() const noexcept {
  return !exiting && (survives_fork_ || generation_ == fork_generation());
}

Status DriverLife::check(const std::string& device_name) const {
  if (callable()) return {};
  if (exiting) {
    return Error(ErrorCode::kFailedPrecondition,
                 "device " + device_name + " cannot be used while the process exits");
  }
  return Error(ErrorCode::kForked,
               "device " + device_name + " cannot be used after fork; start the child with spawn");
}

}  // namespace snugfit::detail
