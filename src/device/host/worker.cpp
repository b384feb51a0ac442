#include "device/host/worker.hpp"

#include <map>
#include <system_error>
#include <thread>
#include <vector>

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

Status Worker::push(std::function<void()> work) { return push(Item{std::move(work), {}}); }

Status Worker::push_wait(const Point& awaited) { return push(Item{nullptr, awaited}); }

Status Worker::push(Item item) {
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
  queue_.push_back(std::move(item));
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
    Item& item = queue_.front();
    lock.unlock();
    if (item.awaited.worker) item.awaited.worker->block_until(item.awaited.position);
    const Status outcome = item.work ? execute(std::exchange(item.work, nullptr)) : Status();
    lock.lock();
    queue_.pop_front();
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

bool Worker::waits_for_this_thread(Position position) {
  std::map<const Worker*, Position> seen;
  std::vector<Point> points{{shared_from_this(), position}};
  while (!points.empty()) {
    const Point point = std::move(points.back());
    points.pop_back();
    Worker& worker = *point.worker;
    if (worker.is_inherited()) continue;
    const std::lock_guard lock(worker.mutex_);
    if (point.position > worker.finished_ && &worker == worker_of_this_thread) return true;
    Position& next = seen[&worker];
    for (next = std::max(next, worker.finished_); next < point.position; ++next) {
      const Point& awaited = worker.queue_[next - worker.finished_].awaited;
      if (awaited.worker) points.push_back(awaited);
    }
  }
  return false;
}

void Worker::block_until(Position position) {
  if (is_inherited()) return;
  std::unique_lock lock(mutex_);
  work_finished_.wait(lock, [&] { return finished_ >= position; });
}

Status Worker::wait(Position position) {
  if (runs_this_thread() && waits_for_this_thread(position)) {
    return Error(ErrorCode::kFailedPrecondition,
                 "queued work cannot wait for its own stream, nor for one that waits for it");
  }
  block_until(position);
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
