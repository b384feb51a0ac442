#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"
#include "support/results.hpp"

namespace snugfit::test {
namespace {

class RecordedTrace : public testing::TestWithParam<std::string> {
 protected:
  ReplayResult run(double capacity_over_live, const ReplayOptions& options) const {
    const auto capacity = static_cast<std::size_t>(trace_.peak_live_bytes() * capacity_over_live);
    ReplayResult result = must(simulate(trace_, capacity, {.replay = options}));
    EXPECT_TRUE(result.completed) << result.error->message();
    EXPECT_EQ(result.events, trace_.events().size() * options.passes);
    return result;
  }

  const Trace trace_ = must(read_trace(SNUGFIT_SOURCE_DIR "/traces/" + GetParam() + ".csv"));
};

TEST_P(RecordedTrace, FitsWithinOneAndAHalfPercentOfItsLiveBytes) {
  for (const std::size_t lag : {0, 256}) {
    SCOPED_TRACE("lag " + std::to_string(lag));
    EXPECT_EQ(run(1.015, {.verify = true, .lag = lag}).peak_live_bytes, trace_.peak_live_bytes());
  }
}

TEST_P(RecordedTrace, MakesNoDriverCallOnASecondPass) {
  for (const std::size_t lag : {0, 256}) {
    SCOPED_TRACE("lag " + std::to_string(lag));
    for (const double room : {1.02, 1.5}) {
      const ReplayResult result = run(room, {.lag = lag, .passes = 2});
      EXPECT_GT(result.driver_calls_by_pass.at(0), 0U);
      EXPECT_EQ(result.driver_calls_by_pass.at(1), 0U) << room;
    }
  }
}

TEST_P(RecordedTrace, SettlesInAPreallocatedPool) {
  const Simulation simulation{.pool = {.preallocate = true}, .replay = {.passes = 4}};
  const ReplayResult result = must(simulate(trace_, trace_.peak_live_bytes() / 4 * 5, simulation));
  EXPECT_TRUE(result.completed);
  EXPECT_EQ(result.driver_calls_by_pass.back(), 0U);
}

INSTANTIATE_TEST_SUITE_P(All, RecordedTrace,
                         testing::Values("gpt2-train", "llama-finetune-varlen", "llama-generate",
                                         "moe-train", "resnet-multiscale"),
                         [](const auto& test) {
                           std::string name = test.param;
                           std::replace(name.begin(), name.end(), '-', '_');
                           return name;
                         });

}  // namespace
}  // namespace snugfit::test
