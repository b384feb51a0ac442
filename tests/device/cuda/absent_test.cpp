// Built twice: with the real back end but no stand-in, and as a build without cuda.h has it.
#include <dlfcn.h>

#include "snugfit/cuda_device.hpp"
#include "support/results.hpp"

namespace snugfit::test {
namespace {

TEST(CudaAbsent, SaysPlainlyWhatIsMissing) {
#ifdef WITHOUT_BACK_END
  EXPECT_TRUE(fails_with(CudaDevice::open(), ErrorCode::kUnsupported, "no CUDA back end"));
#else
  if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "this machine has a driver";
  EXPECT_TRUE(fails_with(CudaDevice::open(), ErrorCode::kNotFound, "no NVIDIA driver"));
#endif
  EXPECT_FALSE(CudaDevice::count());
}

}  // namespace
}  // namespace snugfit::test
