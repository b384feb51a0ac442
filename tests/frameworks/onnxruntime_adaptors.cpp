// Holds the adaptors, and the Python hook's own declarations, to ONNX Runtime's header.

#include <gtest/gtest.h>

#include <cstddef>
#include <limits>
#include <type_traits>

#include "../../python/bindings/onnxruntime_abi.hpp"
#include "snugfit/onnxruntime.hpp"
#include "snugfit/snugfit.hpp"

namespace snugfit {
namespace {

namespace ort = python::ort;

#define SAME_PLACE(name) static_assert(offsetof(OrtApi, name) == ort::k##name * sizeof(void*))
SAME_PLACE(GetErrorMessage);
SAME_PLACE(CreateEnv);
SAME_PLACE(CreateCpuMemoryInfo);
SAME_PLACE(ReleaseEnv);
SAME_PLACE(ReleaseStatus);
SAME_PLACE(RegisterAllocator);
SAME_PLACE(UnregisterAllocator);
static_assert(offsetof(OrtApiBase, GetApi) == offsetof(ort::ApiBase, get_api));
static_assert(offsetof(OrtAllocator, Alloc) == offsetof(ort::Allocator, alloc));
static_assert(offsetof(OrtAllocator, Free) == offsetof(ort::Allocator, free));
static_assert(offsetof(OrtAllocator, Info) == offsetof(ort::Allocator, info));
static_assert(offsetof(OrtAllocator, Reserve) == offsetof(ort::Allocator, reserve));
static_assert(ort::kLogWarnings == ORT_LOGGING_LEVEL_WARNING);
static_assert(ort::kDeviceAllocator == OrtDeviceAllocator);
static_assert(ort::kDefaultMemory == OrtMemTypeDefault);
static_assert(ort::kOverreadBytes == SNUGFIT_ORT_OVERREAD_BYTES);

void expect_the_contract(OrtAllocator& adaptor) {
  EXPECT_EQ(adaptor.Alloc(&adaptor, 0), nullptr);
  adaptor.Free(&adaptor, nullptr);
  EXPECT_THROW(adaptor.Alloc(&adaptor, 9 * kMiB), BadResultAccess);
  EXPECT_THROW(adaptor.Reserve(&adaptor, std::numeric_limits<std::size_t>::max()), BadResultAccess);

  // Without room to spare, this would end where the pool's mapped pages do.
  auto* const block = static_cast<volatile char*>(adaptor.Alloc(&adaptor, 4 * kMiB));
  block[4 * kMiB + 29] = 1;
  adaptor.Free(&adaptor, const_cast<char*>(block));
}

TEST(OrtAdaptor, KeepsTheContractInCpp) {
  const auto pool = open_allocator("device=host,limit=8MiB").value().top;
  OrtAllocatorAdaptor adaptor(pool);
  expect_the_contract(adaptor);
  EXPECT_EQ(pool->stats().live_bytes, 0U);
  EXPECT_EQ(pool->block_info(adaptor.Reserve(&adaptor, 1))->tag.name(), "onnxruntime weights");
  const TagScope scope("encoder");
  EXPECT_EQ(pool->block_info(adaptor.Alloc(&adaptor, 1))->tag.name(), "encoder");
}

TEST(OrtAdaptor, KeepsTheContractInC) {
  snugfit_allocator* pool = nullptr;
  ASSERT_EQ(snugfit_allocator_create("device=host,limit=8MiB", nullptr, &pool), SNUGFIT_OK);
  snugfit_ort_allocator adaptor;
  ASSERT_EQ(snugfit_ort_allocator_init(&adaptor, &Ort::GetApi(), pool), nullptr);
  expect_the_contract(adaptor.base);
  snugfit_ort_allocator_release(&adaptor, &Ort::GetApi());
  snugfit_allocator_destroy(pool);
}

TEST(OrtAdaptor, RefusesMemoryThatTheHostCannotAddress) {
  EXPECT_THROW(OrtAllocatorAdaptor{open_allocator("device=simulated").value().top}, Ort::Exception);
  snugfit_allocator* pool = nullptr;
  ASSERT_EQ(snugfit_allocator_create("device=simulated", nullptr, &pool), SNUGFIT_OK);
  for (snugfit_allocator* const allocator : {pool, static_cast<snugfit_allocator*>(nullptr)}) {
    snugfit_ort_allocator adaptor;
    EXPECT_FALSE(
        Ort::Status(snugfit_ort_allocator_init(&adaptor, &Ort::GetApi(), allocator)).IsOK());
  }
  snugfit_allocator_destroy(pool);
}

}  // namespace
}  // namespace snugfit
