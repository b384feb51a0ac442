#include "device/host/worker.hpp"

#include <system_error>
#include <thread>

#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

thread_local const Worker* worker_of_this_thread = nullptr;

/// Takes the function, so that what it captured is gone before the work counts as finished.
Status execute(std::function<void()> work) noexcept {
  return catching([&]() -> Status {
    try {
      work();
      return {};
    } catch (const std::exception& thrown) {
      return Error(ErrorCode::kDeviceError, "queued work threw: " + printable(thrown.what(), 200));
    } catch (...) {
      return Error(ErrorCode::kDeviceError, "queued work threw an exception");
    }
  });
}

}  // namespace

bool Worker::runs_this_thread() noexcept { return worker_of_this_thread != nullptr; }

Status Worker::push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  if (!running_) {
    try {
      std::thread([self = shared_from_this()] { self->run(); }).detach();
    } catch (const std::system_error& error) {
      return Error(ErrorCode::kDeviceError,
                   std::string("a stream's thread could not be started: ") + error.what());
    }
    running_ = true;
  }
  queue_.push_back(std::move(work));
  ++queued_;
  work_arrived_.notify_one();
  return {};
}

void Worker::run() noexcept {
  worker_of_this_thread = this;
  std::unique_lock lock(mutex_);
  for (;;) {
    work_arrived_.wait(lock, [this] { return closed_ || !queue_.empty(); });
    if (queue_.empty()) break;
    std::function<void()> work = std::exchange(queue_.front(), nullptr);
    queue_.pop_front();
    lock.unlock();
    const Status outcome = execute(std::exchange(work, nullptr));
    lock.lock();
    if (!outcome && !failure_) failure_ = outcome.error();
    ++finished_;
    work_finished_.notify_all();
  }
  running_ = false;
}

Worker::Position Worker::position() {
  if (is_inherited()) return 0;
  const std::lock_guard lock(mutex_);
  return queued_;
}

bool Worker::reached(Position position) {
  if (is_inherited()) return true;
  const std::lock_guard lock(mutex_);
  return finished_ >= position;
}

Status Worker::wait(Position position) {
  if (is_inherited()) return {};
  std::unique_lock lock(mutex_);
  if (finished_ < position && worker_of_this_thread == this) {
    return Error(ErrorCode::kFailedPrecondition, "queued work cannot wait for its own stream");
  }
  work_finished_.wait(lock, [&] { return finished_ >= position; });
  return {};
}

Status Worker::take_failure() {
  if (is_inherited()) return {};
  const std::lock_guard lock(mutex_);
  if (!failure_) return {};
  return *std::exchange(failure_, std::nullopt);
}

void Worker::close() noexcept {
  if (is_inherited()) return;
  const std::lock_guard lock(mutex_);
  closed_ = true;
  work_arrived_.notify_one();
}

}  // namespace snugfit::detail
