// The half of the guard that inspects blocks and reports what it finds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <thread>

#include "allocator/guard/damage_log.hpp"
#include "allocator/guard/guard.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kFindingsKept = 1000;
constexpr std::size_t kLeaksPrinted = 20;
constexpr std::chrono::milliseconds kOutputPoll{1};

void print(const std::string& message) {
  std::fprintf(stderr, "snugfit guard: %s\n", message.c_str());
}

}  // namespace

void Guard::quarantine(Block& block) noexcept {
  const Status done = catching([&] {
    return block.filled_at_free_in == fork_generation() ? Status() : inspector_.poison(block);
  });
  if (!done) {
    block.guarded = false;  // Its bytes would read as a write after free.
    inspection_failure_ = done;
  }
  inspect(block, /*with_poison=*/false);
}

void Guard::inspect(Block& block, bool with_poison) noexcept {
  if (!block.guarded || block.is_shrinking) return;
  try_arm_back_zone(block);
  const Status done = catching([&]() -> Status {
    const std::size_t known = unannounced_.size();
    Status checked = inspector_.check_red_zones(block, unannounced_);
    if (checked && with_poison) checked = inspector_.check_poison(block, unannounced_);
    for (std::size_t index = known; index < unannounced_.size(); ++index) {
      if (since_last_check_.size() < kFindingsKept)
        since_last_check_.push_back(unannounced_[index]);
    }
    return checked;
  });
  if (!done) inspection_failure_ = done;
}

void Guard::announce() noexcept {
  Lock lock(mutex_);
  if (unannounced_.empty()) return;
  const std::vector<GuardFinding> findings = std::exchange(unannounced_, {});
  ++unfinished_outputs_;
  lock.unlock();
  log_damage();
  if (!options_.on_finding) {
    for (const GuardFinding& finding : findings) print(finding.message);
  }
  --unfinished_outputs_;  // Before the callback, which may call check().
  if (options_.on_finding) std::ranges::for_each(findings, std::cref(options_.on_finding));
}

Result<std::vector<GuardFinding>> Guard::check() noexcept {
  const ScopeExit afterwards([&] {
    announce();
    // Another thread may have taken the findings, and the process may end once this returns.
    while (unfinished_outputs_ != 0) std::this_thread::sleep_for(kOutputPoll);
  });
  return catching([&]() -> Result<std::vector<GuardFinding>> {
    Lock lock(mutex_);
    if (forked()) return forked_error(*device_);
    SNUGFIT_TRY(wait_for_freed_blocks(lock));
    if (capturing()) {
      return Error(ErrorCode::kCapturing, "blocks cannot be inspected during a graph capture");
    }
    for (Block& block : ledger_.live()) inspect(block, /*with_poison=*/false);
    for (Block& block : ledger_.idle()) inspect(block, /*with_poison=*/true);
    SNUGFIT_TRY(std::exchange(inspection_failure_, {}));
    return std::exchange(since_last_check_, {});
  });
}

Result<std::vector<GuardFinding>> Guard::leaks() const noexcept {
  return catching([&]() -> Result<std::vector<GuardFinding>> {
    std::vector<GuardFinding> leaks;
    const std::lock_guard lock(mutex_);
    for (const Block& block : ledger_.live()) {
      leaks.push_back(make_finding(GuardFault::kLeak, block.info, 0));
    }
    std::sort(leaks.begin(), leaks.end(), [](const GuardFinding& left, const GuardFinding& right) {
      return std::pair(right.block.requested_bytes, left.block.id) <
             std::pair(left.block.requested_bytes, right.block.id);
    });
    return leaks;
  });
}

void Guard::report_leaks() const {
  const Result<std::vector<GuardFinding>> found = leaks();
  if (!found) return;
  if (options_.on_finding) {
    for (const GuardFinding& leak : *found) options_.on_finding(leak);
    return;
  }
  const std::size_t shown = std::min(found->size(), kLeaksPrinted);
  for (std::size_t index = 0; index < shown; ++index) print((*found)[index].message);
  if (shown < found->size()) print("and " + std::to_string(found->size() - shown) + " more leaks");
}

}  // namespace snugfit::detail
