// What physical handles are made with, for each thing that a driver offers or only claims to.
#include "device/cuda/fixture.hpp"
#include "snugfit/sharing.hpp"

namespace snugfit::test {
namespace {

using stand_in::Offer;

class CudaHandleKind : public CudaTest {
 protected:
  static constexpr int kFabricType = 8;

  /// The abilities of a new pool's handle, once its bytes have proved usable.
  std::string abilities_of_a_block() {
    const auto made = pool(kBlock);
    void* const block = must(made->allocate(kBlock));
    EXPECT_TRUE(keeps_new_bytes(block, kKiB, nullptr));
    const InContext in(*device());
    CUmemGenericAllocationHandle handle = 0;
    CUmemAllocationProp properties{};
    ok(cuMemRetainAllocationHandle(&handle, block));
    ok(cuMemGetAllocationPropertiesFromHandle(&properties, handle));
    ok(cuMemRelease(handle));
    const int types = properties.requestedHandleTypes;
    return std::string((types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0 ? "export " : "") +
           (properties.allocFlags.gpuDirectRDMACapable != 0 ? "RDMA " : "") +
           ((types & kFabricType) != 0 ? "fabric " : "");
  }

  bool description_has(std::string_view text) {
    return device()->info().description.find(text) != std::string::npos;
  }
};

class CudaOffers : public CudaHandleKind,
                   public testing::WithParamInterface<std::tuple<Offer, Offer, Offer>> {};

TEST_P(CudaOffers, HandlesHaveWhatWorksAndTheDescriptionNamesWhatWasOnlyClaimed) {
  const auto [descriptors, rdma, fabric] = GetParam();
  stand_in::reset({.rdma = rdma, .descriptors = descriptors, .fabric = fabric});
  device();
  EXPECT_TRUE(stand_in::usage() == stand_in::Usage{.contexts = 1});

  std::string working;
  const std::pair<std::string, Offer> offers[] = {
      {"export", descriptors}, {"RDMA", rdma}, {"fabric", fabric}};
  for (const auto& [name, offer] : offers) {
    if (offer == Offer::kWorks) working += name + " ";
    EXPECT_EQ(description_has(name), offer == Offer::kOnlyClaims) << device()->info().description;
  }
  EXPECT_EQ(abilities_of_a_block(), working);
}

const auto kAnyOffer = testing::Values(Offer::kNone, Offer::kWorks, Offer::kOnlyClaims);
INSTANTIATE_TEST_SUITE_P(, CudaOffers, testing::Combine(kAnyOffer, kAnyOffer, kAnyOffer));

TEST_F(CudaHandleKind, AnOldDriverIsAskedOnlyWhatItKnows) {
  stand_in::reset({.driver_version = 10020});
  EXPECT_EQ(abilities_of_a_block(), "export ");
  EXPECT_FALSE(description_has("refuses"));
}

TEST_F(CudaHandleKind, AGpuThatIsFullWhenOpenedIsTriedOnceItHasRoom) {
  stand_in::reset({.memory_bytes = kBlock, .rdma = Offer::kOnlyClaims});
  const auto unified = open(0, MemoryType::kUnified);
  const InContext in(*unified);
  CUdeviceptr neighbour = 0;
  ok(cuMemAlloc(&neighbour, kBlock));
  EXPECT_TRUE(description_has("for a trial page")) << device()->info().description;
  EXPECT_TRUE(fails_with(pool(kBlock)->allocate(kMiB), ErrorCode::kOutOfMemory));
  ok(cuMemFree(neighbour));
  EXPECT_EQ(abilities_of_a_block(), "export ");
}

TEST_F(CudaHandleKind, OpeningADeviceLeavesACaptureValid) {
  const Stream captured = stream();
  const InContext in(*device());
  ok(cuStreamBeginCapture(native(captured), CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_EQ(open(1)->info().description, device()->info().description);
  stand_in::end_capture(native(captured));
}

TEST_F(CudaHandleKind, AnExportThatTheHandlesLackIsRefusedWithAdvice) {
  stand_in::reset({.descriptors = Offer::kOnlyClaims});
  const auto made = pool(kBlock);
  EXPECT_TRUE(fails_with(export_block(made, must(made->allocate(kMiB))), ErrorCode::kUnsupported,
                         "mode=regions"));
}

}  // namespace
}  // namespace snugfit::test
