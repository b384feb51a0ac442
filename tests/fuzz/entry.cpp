#include "fuzz/fuzz_target.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  snugfit::test::fuzz({data, size});
  return 0;
}
