#include "device/cuda/process_life.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <limits>
#include <thread>

#include "core/fork.hpp"
#include "core/thread_number.hpp"
#include "device/exit_watch.hpp"

namespace snugfit::detail::cuda {
namespace {

constexpr std::uint64_t kNotStarted = std::numeric_limits<std::uint64_t>::max();

// Enough for any call but a wait for a long kernel, which must not hold up the exit.
constexpr std::chrono::seconds kExitPatience{1};

constinit std::atomic<std::uint64_t> started_in_generation{kNotStarted};
constinit std::atomic<bool> exiting{false};

// The warm path takes a pass, so threads do not share one counter.
struct alignas(128) PassCount {
  std::atomic<int> held{0};
};
constinit std::array<PassCount, 32> pass_counts{};

std::atomic<int>& passes_of_this_thread() noexcept {
  return pass_counts[this_thread_number() % pass_counts.size()].held;
}

bool any_pass_is_held() noexcept {
  return std::any_of(pass_counts.begin(), pass_counts.end(),
                     [](const PassCount& count) { return count.held > 0; });
}

bool forked() noexcept {
  const std::uint64_t started = started_in_generation;
  return started != kNotStarted && started != fork_generation();
}

void begin_exit() noexcept {
  if (exiting.exchange(true) || forked()) return;
  const auto deadline = std::chrono::steady_clock::now() + kExitPatience;
  while (any_pass_is_held() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

[[maybe_unused]] const bool watched_since_loading = watch_main_thread<begin_exit>();

}  // namespace

DriverPass::DriverPass() noexcept : passes_(passes_of_this_thread()) {
  ++passes_;
  verdict_ = forked() ? Verdict::kForked : exiting ? Verdict::kExiting : Verdict::kGranted;
  if (verdict_ != Verdict::kGranted) --passes_;
}

DriverPass::~DriverPass() {
  if (verdict_ == Verdict::kGranted) --passes_;
}

Status DriverPass::granted() const noexcept {
  if (verdict_ == Verdict::kGranted) return {};
  if (verdict_ == Verdict::kExiting) {
    return Error(ErrorCode::kFailedPrecondition, "CUDA cannot be used once the process is exiting");
  }
  return Error(ErrorCode::kForked,
               "CUDA cannot be used after fork: start workers with spawn or exec, or fork before "
               "the first use of the GPU");
}

void DriverPass::driver_started() noexcept {
  watch_main_thread<begin_exit>();
  std::uint64_t expected = kNotStarted;
  // For an exit from another thread. Registered after the driver's own handler, it runs before it.
  if (started_in_generation.compare_exchange_strong(expected, fork_generation())) {
    std::atexit(begin_exit);
  }
}

}  // namespace snugfit::detail::cuda
