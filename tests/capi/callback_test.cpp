#include <thread>
#include <vector>

#include "capi/capi_fixture.hpp"
#include "snugfit/device.hpp"

namespace snugfit::test {
namespace {

TEST_F(CApi, APressureCallbackHearsWhoAsksAndShrinksItsCache) {
  reopen("limit=16MiB,name=server");
  options_.max_bytes = 16 * kMiB;
  ASSERT_OK(allocate(12 * kMiB));
  void* const cache = block_;
  int calls = 0;
  ASSERT_OK(subscribe([&](const snugfit_pressure& pressure) {
    ++calls;
    EXPECT_EQ(pressure.struct_size, sizeof pressure);
    EXPECT_STREQ(pressure.allocator_name, "server");
    EXPECT_EQ(pressure.is_own, 1U);
    EXPECT_STREQ(snugfit_tag_name(pressure.tag), "batch");
    EXPECT_EQ(pressure.requested_bytes, 10 * kMiB);
    EXPECT_EQ(pressure.shortfall_bytes, 6 * kMiB);
    ASSERT_OK(snugfit_resize(allocator_, cache, 6 * kMiB, nullptr));
  }));
  options_.max_bytes = 0;
  ASSERT_OK(snugfit_tag_create("batch", &options_.tag));
  options_.flags = SNUGFIT_ALLOCATE_OPTIONAL;
  EXPECT_EQ(allocate(10 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  EXPECT_EQ(calls, 0);
  options_.flags = 0;
  ASSERT_OK(allocate(10 * kMiB));
  EXPECT_EQ(calls, 1);

  snugfit_subscription_destroy(std::exchange(subscription_, nullptr));
  EXPECT_EQ(allocate(kMiB), SNUGFIT_OUT_OF_MEMORY);
  EXPECT_EQ(calls, 1);
}

TEST_F(CApi, ACallbacksOwnFailuresLeaveNoTrace) {
  ASSERT_OK(allocate(12 * kMiB));
  void* cache = block_;
  int calls = 0;
  ASSERT_OK(subscribe([&](const snugfit_pressure&) {
    ++calls;
    EXPECT_TRUE(is(snugfit_reset_peaks(nullptr), SNUGFIT_INVALID_ARGUMENT, "is null"));
    ASSERT_OK(snugfit_free(allocator_, std::exchange(cache, nullptr), nullptr));
  }));
  std::thread([&] {
    ASSERT_OK(allocate(12 * kMiB));
    EXPECT_STREQ(snugfit_last_error(), "");
  }).join();

  cache = block_;
  EXPECT_EQ(allocate(SIZE_MAX), SNUGFIT_SIZE_OVERFLOW);
  const char* const earlier = snugfit_last_error();
  ASSERT_OK(allocate(12 * kMiB));
  EXPECT_EQ(snugfit_last_error(), earlier);
  EXPECT_TRUE(is(allocate(12 * kMiB), SNUGFIT_OUT_OF_MEMORY, "12.00 MiB"));
  EXPECT_EQ(calls, 3);
}

TEST_F(CApi, AnObserverHearsEachRefusal) {
  using Refusals = std::vector<std::pair<snugfit_out_of_memory, std::string>>;
  Refusals heard;
  const auto observe = [](const snugfit_out_of_memory* report, const char* message, void* user) {
    EXPECT_EQ(snugfit_reset_peaks(nullptr), SNUGFIT_INVALID_ARGUMENT);
    static_cast<Refusals*>(user)->emplace_back(*report, message);
  };
  ASSERT_OK(snugfit_on_failure(allocator_, observe, &heard, &subscription_));
  ASSERT_OK(allocate(10 * kMiB));
  EXPECT_EQ(allocate(8 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  ASSERT_EQ(heard.size(), 1U);
  EXPECT_EQ(heard[0].second, snugfit_last_error());
  EXPECT_EQ(heard[0].first.cause, SNUGFIT_CAUSE_TOO_MUCH_LIVE_DATA);
  EXPECT_EQ(heard[0].first.shortfall_bytes, 2 * kMiB);
  options_.flags = SNUGFIT_ALLOCATE_OPTIONAL;
  EXPECT_EQ(allocate(12 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  ASSERT_EQ(heard.size(), 2U);
  EXPECT_EQ(heard[1].first.shortfall_bytes, 6 * kMiB);
}

}  // namespace
}  // namespace snugfit::test
