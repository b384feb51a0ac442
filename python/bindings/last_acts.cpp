#include "last_acts.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <filesystem>
#include <map>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "core/fork.hpp"

namespace snugfit::python {
namespace {

constexpr int kExitDamaged = 1;

struct Duties {
  std::vector<std::weak_ptr<GuardAllocator>> guards;
  std::vector<std::weak_ptr<RecordingAllocator>> recorders;
  std::map<const GuardAllocator*, Result<std::size_t>> damaged_blocks;
  std::vector<std::string> scratch;
  std::string damage_log;
};
// Never destroyed, since a signal may come while the process exits.
Duties& duties = *new Duties;
std::mutex& mutex = *new detail::ForkSafeMutex(detail::LockRank::kRegistry);

std::atomic<bool> guarded{false};
std::atomic<bool> job_is_damaged{false};

[[maybe_unused]] const auto* const leave_files_to_parent =
    new detail::ForkHooks(detail::LockRank::kRegistry, nullptr, nullptr, nullptr, [](void*) {
      duties.scratch.clear();
      duties.damage_log.clear();
      job_is_damaged = false;
    });

template <typename Layer>
void watch(std::vector<std::weak_ptr<Layer>>& watched, const std::shared_ptr<Layer>& layer) {
  const std::lock_guard lock(mutex);
  std::erase_if(watched, [](const auto& each) { return each.expired(); });
  watched.push_back(layer);
}

template <typename Duty>
Duty copy_of(const Duty& duty) {
  const std::lock_guard lock(mutex);
  return duty;
}

}  // namespace

void watch_guard(const std::shared_ptr<GuardAllocator>& guard) {
  if (!guard) return;
  watch(duties.guards, guard);
  guarded = true;
}

void watch_trace(const std::shared_ptr<RecordingAllocator>& recorder) {
  if (recorder) watch(duties.recorders, recorder);
}

void remove_at_end(std::string path) {
  const std::lock_guard lock(mutex);
  duties.scratch.push_back(std::move(path));
}

void own_damage_log(std::string path) {
  const std::lock_guard lock(mutex);
  duties.damage_log = std::move(path);
}

bool has_guards() noexcept { return guarded; }

void check_guards() {
  for (const auto& watched : copy_of(duties.guards)) {
    const auto guard = watched.lock();
    if (!guard) continue;
    // A guard reports its own findings. A forked child cannot look at a GPU, and need not.
    const auto findings = guard->check();
    const std::lock_guard lock(mutex);
    auto& count = duties.damaged_blocks.try_emplace(guard.get(), std::size_t{0}).first->second;
    if (!findings) {
      count = findings.error();
    } else if (count) {
      count = *count + findings->size();
    }
  }
}

Result<std::size_t> damaged_blocks(const GuardAllocator& guard) {
  const std::lock_guard lock(mutex);
  const auto found = duties.damaged_blocks.find(&guard);
  if (found != duties.damaged_blocks.end()) return found->second;
  return Error(ErrorCode::kFailedPrecondition, "the guard's last check was cut short");
}

void end_traces() {
  for (const auto& watched : copy_of(duties.recorders)) {
    // A recorder reports its own trouble.
    if (const auto recorder = watched.lock()) (void)recorder->close();
  }
}

void remove_scratch() {
  const std::lock_guard lock(mutex);
  std::error_code error;
  const std::uintmax_t logged = std::filesystem::file_size(duties.damage_log, error);
  if (!error && logged > 0 && !job_is_damaged.exchange(true)) {
    std::fputs("snugfit: the run failed: the guard found damage\n", stderr);
  }
  for (const std::string& path : duties.scratch) std::filesystem::remove_all(path, error);
}

int status_after_damage(int status) noexcept {
  return job_is_damaged && (status & 0xff) == 0 ? kExitDamaged : status;
}

}  // namespace snugfit::python
