#pragma once

#include "snugfit/config.hpp"
#include "support/devices.hpp"

namespace snugfit::test {

/// Runs a test on each kind of allocator stack.
class OnEachStack : public testing::TestWithParam<const char*> {
 protected:
  static AllocatorStack open_on(std::shared_ptr<Device> device, std::string_view options = "",
                                Config base = {}) {
    base.guard_options.on_finding = [](const GuardFinding& finding) {
      EXPECT_EQ(finding.fault, GuardFault::kLeak) << finding.message;
    };
    const Config config = must(parse_config(options, must(parse_config(GetParam(), base))));
    return must(make_allocator(config, std::move(device)));
  }
};

template <typename T>
const OutOfMemoryReport& report_of(const Result<T>& refused) {
  if (refused) throw std::runtime_error("the request was not refused");
  if (refused.error().report() == nullptr) throw std::runtime_error(refused.error().message());
  return *refused.error().report();
}

}  // namespace snugfit::test

#define SNUGFIT_RUN_ON_EACH_STACK(Suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite,                                                              \
                           testing::Values("allocator=pool", "mode=regions", "allocator=direct", \
                                           "guard=on", "guard=on,allocator=direct"))
