#include "device/callback_list.hpp"

namespace snugfit::detail {
namespace {

constinit thread_local const CallOfThisThread* innermost_call = nullptr;

}  // namespace

[[gnu::noinline]] CallOfThisThread::CallOfThisThread(const void* callback) noexcept
    : callback_(callback), outer_(std::exchange(innermost_call, this)) {}

CallOfThisThread::~CallOfThisThread() { innermost_call = outer_; }

int CallOfThisThread::count(const void* callback) noexcept {
  int calls = 0;
  for (const CallOfThisThread* call = innermost_call; call != nullptr; call = call->outer_)
    calls += call->callback_ == callback ? 1 : 0;
  return calls;
}

}  // namespace snugfit::detail
