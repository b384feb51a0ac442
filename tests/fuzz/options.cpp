// The input is an option string. What it describes is built on a simulated device and used; the
// device, plug-in or trace file that it names is never opened.
#include "fuzz/fuzz_target.hpp"
#include "snugfit/config.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit::test {

void fuzz(std::span<const std::uint8_t> input) {
  Result<Config> config = parse_config(as_text(input));
  if (!config) return expect_readable(config.error());
  config->device.clear();
  config->trace.clear();

  const auto device = must(SimulatedDevice::create({.capacity_bytes = 64 * kMiB}));
  if (const Result<AllocatorStack> stack = make_allocator(*config, device)) {
    Allocator& allocator = *stack->top;
    for (const std::size_t bytes : {std::size_t{1000}, 3 * kMiB}) {
      const Result<void*> block = allocator.allocate(bytes);
      expect(block || block.error().code() == ErrorCode::kOutOfMemory,
             block ? "" : block.error().message());
      if (block) must(allocator.deallocate(*block));
    }
    must(allocator.check_invariants());
  }
  expect_equal(device->usage().physical_bytes, 0, "what a destroyed allocator holds");
  for (const std::string& violation : device->violations()) expect(false, violation.c_str());
}

}  // namespace snugfit::test
