#include "shim_lock.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <latch>
#include <thread>

#include "support/child_process.hpp"

namespace snugfit::test {
namespace {

TEST(ShimLock, AForkedChildInheritsItFreeAndTheBooksWhole) {
  bool is_half_written = false;
  std::latch locked(1);
  const std::jthread writer([&] {
    const hooks::ShimLock lock;
    is_half_written = true;
    locked.count_down();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    is_half_written = false;
  });
  locked.wait();
  EXPECT_TRUE(holds_in_child([&] {
    const hooks::ShimLock lock;
    return !is_half_written;
  }));
}

}  // namespace
}  // namespace snugfit::test
