#include "device/cuda/fixture.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

namespace snugfit::test {
namespace {

class CudaTraces : public CudaTest, public testing::WithParamInterface<const char*> {};

// The pages shrink with the sizes, so that the pool still has to move them.
TEST_P(CudaTraces, ReplayUnderATightLimit) {
  constexpr std::size_t kPeak = 4 * kMiB;
  stand_in::reset({.granularity = 16 * kKiB});
  const Trace trace =
      must(read_trace(std::string(SNUGFIT_SOURCE_DIR "/traces/") + GetParam() + ".csv"));
  const double scale = static_cast<double>(kPeak) / static_cast<double>(trace.peak_live_bytes());
  const auto expect_completes = [&](Allocator& allocator, ReplayOptions options) {
    options.verify = true;
    options.scale = scale;
    const ReplayResult result = must(replay(trace, allocator, options));
    EXPECT_TRUE(result.completed) << (result.error ? result.error->message() : "");
    must(allocator.check_invariants());
  };
  // Rounding the shrunken blocks up to 256 bytes takes most of the margin.
  const Limit limit{kPeak + kPeak / 8};
  const std::shared_ptr<Allocator> allocators[] = {must(make_cuda_pool(0, limit)),
                                                   must(make_cuda_direct_allocator(0, limit))};
  for (const std::shared_ptr<Allocator>& allocator : allocators) {
#ifndef SANITIZED  // There the whole traces would take a minute.
    expect_completes(*allocator, {});
#endif
    expect_completes(*allocator, {.verify_contents = true, .max_events = 1500});
  }
}

INSTANTIATE_TEST_SUITE_P(Recorded, CudaTraces,
                         testing::Values("gpt2-train", "llama-finetune-varlen", "llama-generate",
                                         "moe-train", "resnet-multiscale"));

}  // namespace
}  // namespace snugfit::test
