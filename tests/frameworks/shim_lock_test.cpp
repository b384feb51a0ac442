#include "shim_lock.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <future>
#include <thread>

#include "support/child_process.hpp"

namespace snugfit::test {
namespace {

TEST(ShimLock, AForkedChildInheritsItFreeAndTheBooksWhole) {
  bool is_half_written = false;
  std::promise<void> locked;
  std::promise<void> forked;
  const std::jthread writer([&] {
    {
      const hooks::ShimLock lock;
      is_half_written = true;
      locked.set_value();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      is_half_written = false;
    }
    // In the child, ThreadSanitizer takes a thread that has ended for a leak.
    forked.get_future().wait();
  });
  locked.get_future().wait();
  EXPECT_TRUE(holds_in_child([&] {
    const hooks::ShimLock lock;
    return !is_half_written;
  }));
  forked.set_value();
}

}  // namespace
}  // namespace snugfit::test
