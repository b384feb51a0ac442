#include "core/caller.hpp"

#include <future>
#include <system_error>
#include <thread>

#include "core/blocked_signals.hpp"
#include "core/fork.hpp"

namespace snugfit::detail {
namespace {

constinit thread_local Caller* innermost = nullptr;

}  // namespace

Caller::Caller() noexcept : outer_(std::exchange(innermost, this)) {}
Caller::~Caller() { innermost = outer_; }
Caller* Caller::current() noexcept { return innermost; }

bool prepare_to_wait() noexcept { return innermost != nullptr && innermost->prepare_to_wait(); }

Status check_interruption() noexcept {
  if (!prepare_to_wait() || !innermost->is_interrupted()) return {};
  return Error(ErrorCode::kFailedPrecondition, "the call was interrupted");
}

Status interruptibly(std::function<Status()> blocking_call) {
  if (!prepare_to_wait()) return blocking_call();
  const auto promise = std::make_shared<std::promise<Status>>();
  std::future<Status> done = promise->get_future();
  std::thread waiter;
  try {
    const BlockedSignals for_the_programs_own_threads;
    waiter = std::thread([promise, blocking_call] { promise->set_value(catching(blocking_call)); });
  } catch (const std::system_error&) {
    return blocking_call();
  }
  const std::uint64_t generation = fork_generation();
  while (done.wait_for(Caller::kPatience) != std::future_status::ready) {
    const Status goes_on = check_interruption();
    if (generation != fork_generation()) {
      new (&waiter) std::thread;  // A signal's handler has forked, and the thread stayed behind.
      return Error(ErrorCode::kForked, "the process forked in the middle of this wait");
    }
    if (goes_on) continue;
    waiter.detach();
    return goes_on;
  }
  waiter.join();
  return done.get();
}

}  // namespace snugfit::detail
