// The input chooses a device, a pool, and then each step of a program that a shadow model judges.
#include "fuzz/fuzz_target.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/simulated_device.hpp"
#include "support/random_programs/random_program.hpp"

namespace snugfit::test {

void fuzz(std::span<const std::uint8_t> input) {
  constexpr std::size_t kLimits[] = {16 * kMiB, 256 * kMiB, 1001 * kMiB + 1, 4 * kGiB};
  ByteChoices choices(input);
  const std::size_t limit = kLimits[choices.below(std::size(kLimits))];
  const auto device =
      must(SimulatedDevice::create({.page_bytes = choices.one_in(4) ? 768 * kKiB : 2 * kMiB,
                                    .has_default_stream = choices.one_in(2)}));
  auto pool = must(BfcAllocator::create(
      device, {.limit = {limit},
               .mode = choices.one_in(4) ? PoolMode::kRegions : PoolMode::kPages,
               .preallocate = choices.one_in(8),
               .largest_handle_bytes = choices.one_in(2) ? limit / 8 : 0,
               .views = !choices.one_in(4)}));
  const ProgramOutcome outcome = run_random_program(*pool, choices,
                                                    {.largest_block = limit >> choices.below(4),
                                                     .crowded = choices.one_in(2),
                                                     .streams = choices.below(6)});
  expect(outcome.failure.empty(), outcome.failure.c_str());

  pool.reset();
  expect_equal(device->usage().reserved_bytes, 0, "what a destroyed pool reserves");
  expect_equal(device->usage().events, 0, "the number of events that a destroyed pool leaves");
}

}  // namespace snugfit::test
