#include "allocator/guard/finding_log.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <utility>

#include "allocator/guard/damage_log.hpp"
#include "core/status.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kFindingsKept = 1000;
constexpr std::size_t kLeaksPrinted = 20;
constexpr std::chrono::milliseconds kOutputPoll{1};

void print(const std::string& message) {
  std::fprintf(stderr, "snugfit guard: %s\n", message.c_str());
}

}  // namespace

void FindingLog::add(const GuardFinding& finding) {
  unannounced_.push_back(finding);
  if (untaken_.size() < kFindingsKept) untaken_.push_back(finding);
}

void FindingLog::note(const Status& inspected) noexcept {
  if (!inspected) failure_ = inspected;
}

Result<std::vector<GuardFinding>> FindingLog::take() {
  SNUGFIT_TRY(std::exchange(failure_, {}));
  return std::exchange(untaken_, {});
}

void FindingLog::announce(std::unique_lock<std::mutex> lock) noexcept {
  if (unannounced_.empty()) return;
  const std::vector<GuardFinding> findings = std::exchange(unannounced_, {});
  ++unfinished_outputs_;
  lock.unlock();
  log_damage();
  if (!listener_) {
    for (const GuardFinding& finding : findings) print(finding.message);
  }
  --unfinished_outputs_;  // Before the listener, which may call check().
  if (listener_) std::ranges::for_each(findings, std::cref(listener_));
}

void FindingLog::wait_for_output() const noexcept {
  while (unfinished_outputs_ != 0) std::this_thread::sleep_for(kOutputPoll);
}

void FindingLog::announce_leaks(std::span<const GuardFinding> leaks) const {
  if (listener_) {
    std::ranges::for_each(leaks, std::cref(listener_));
    return;
  }
  const std::size_t shown = std::min(leaks.size(), kLeaksPrinted);
  for (const GuardFinding& leak : leaks.first(shown)) print(leak.message);
  if (shown < leaks.size()) print("and " + std::to_string(leaks.size() - shown) + " more leaks");
}

}  // namespace snugfit::detail
