#pragma once

#include <cstddef>
#include <deque>

#include "harness/check.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit::bench {

/// A simulated device that runs behind its host: work completes `lag` steps after it was queued.
class LateWork {
 public:
  LateWork(SimulatedDevice& device, std::size_t lag) : device_(device), lag_(lag) {}

  void queue(NativeStream stream) {
    unfinished_.push_back({check(device_.queue_work(stream)), step_});
  }
  void end_step() {
    ++step_;
    while (!unfinished_.empty() && step_ - unfinished_.front().step > lag_) {
      device_.complete(unfinished_.front().ticket);
      unfinished_.pop_front();
    }
  }
  void finish() {
    device_.complete_all();
    unfinished_.clear();
  }

 private:
  struct Queued {
    Ticket ticket;
    std::size_t step;
  };

  SimulatedDevice& device_;
  std::size_t lag_;
  std::size_t step_ = 0;
  std::deque<Queued> unfinished_;
};

}  // namespace snugfit::bench
