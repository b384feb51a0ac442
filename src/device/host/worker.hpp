#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "core/fork.hpp"
#include "snugfit/result.hpp"

namespace snugfit::detail {

/// The queue and the thread behind one host stream. The thread starts with the first work.
///
/// A forked child has neither the thread nor a usable lock, so an inherited worker touches
/// neither: its work reads as finished. Whoever was using it at the fork also held a reference
/// that the child never drops, so its condition variables are not destroyed under dead waiters.
class Worker : public std::enable_shared_from_this<Worker> {
 public:
  /// How many functions had been queued at some moment.
  using Position = std::uint64_t;
  struct Point {
    std::shared_ptr<Worker> worker;
    Position position = 0;
  };

  bool is_inherited() const noexcept { return generation_ != fork_generation(); }
  static bool runs_this_thread() noexcept;

  /// Not on an inherited worker.
  Status push(std::function<void()> work);
  Status push_wait(const Point& awaited);
  Position position();
  bool reached(Position position);
  /// Refuses queued work that would wait for itself, also through other streams' waits.
  Status wait(Position position);
  /// Reports, once, the first exception that work has thrown since the last call.
  Status take_failure();
  /// The thread ends once the queue is empty.
  void close() noexcept;

 private:
  struct Item {
    std::function<void()> work;
    Point awaited;  ///< Instead of work.
  };

  Status push(Item item);
  void run() noexcept;
  bool waits_for_this_thread(Position position);
  void block_until(Position position);

  const std::uint64_t generation_ = fork_generation();
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_finished_;
  std::deque<Item> queue_;  // The first stays until it has finished.
  Position queued_ = 0;
  Position finished_ = 0;
  std::optional<Error> failure_;
  bool running_ = false;
  bool closed_ = false;
};

}  // namespace snugfit::detail
