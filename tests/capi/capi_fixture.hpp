#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <string>
#include <utility>

#include "snugfit/snugfit.h"

namespace snugfit::test {

#define ASSERT_OK(call) ASSERT_EQ(call, SNUGFIT_OK) << snugfit_last_error()

inline testing::AssertionResult is(snugfit_status actual, snugfit_status expected,
                                   const char* text) {
  return testing::AssertionResult(actual == expected && std::strstr(snugfit_last_error(), text))
         << snugfit_status_name(actual) << ": " << snugfit_last_error();
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(snugfit_device_open("host", &device_));
    ASSERT_OK(snugfit_stream_create(device_, &stream_));
    reopen("limit=16MiB");
  }

  // Bottom first, since any order must do.
  ~CApi() override {
    snugfit_device_destroy(device_);
    snugfit_stream_destroy(stream_);
    snugfit_allocator_destroy(allocator_);
    snugfit_subscription_destroy(subscription_);
  }

  void reopen(const std::string& options) {
    snugfit_allocator_destroy(allocator_);
    ASSERT_OK(snugfit_allocator_create(options.c_str(), device_, &allocator_));
  }

  snugfit_status allocate(std::size_t bytes) {
    return snugfit_allocate(allocator_, bytes, &options_, &block_);
  }

  snugfit_stats stats() const {
    auto stats = SNUGFIT_INIT(snugfit_stats);
    EXPECT_EQ(snugfit_get_stats(allocator_, &stats), SNUGFIT_OK);
    return stats;
  }

  snugfit_block_info info_of(const void* block) const {
    auto info = SNUGFIT_INIT(snugfit_block_info);
    EXPECT_EQ(snugfit_get_block_info(allocator_, block, &info), SNUGFIT_OK);
    return info;
  }

  snugfit_status subscribe(std::function<void(const snugfit_pressure&)> callback) {
    on_pressure_ = std::move(callback);
    const auto call = [](const snugfit_pressure* pressure, void* test) {
      static_cast<CApi*>(test)->on_pressure_(*pressure);
    };
    return snugfit_on_pressure(allocator_, call, this, &subscription_);
  }

  snugfit_device* device_ = nullptr;
  snugfit_stream* stream_ = nullptr;
  snugfit_allocator* allocator_ = nullptr;
  snugfit_allocation_options options_ = SNUGFIT_INIT(snugfit_allocation_options);
  void* block_ = nullptr;
  snugfit_subscription* subscription_ = nullptr;
  std::function<void(const snugfit_pressure&)> on_pressure_;
};

}  // namespace snugfit::test
