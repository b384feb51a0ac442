#include "allocator/sharing/fixture.hpp"
#include "capi/capi_fixture.hpp"

namespace snugfit::test {
namespace {

class CudaSharingInC : public CudaSharing {
 protected:
  void SetUp() override {
    ASSERT_OK(snugfit_device_open("cuda:0", &gpu_));
    ASSERT_OK(snugfit_allocator_create("limit=16MiB", gpu_, &allocator_));
  }
  ~CudaSharingInC() override {
    snugfit_allocator_destroy(allocator_);
    snugfit_device_destroy(gpu_);
  }

  snugfit_device* gpu_ = nullptr;
  snugfit_allocator* allocator_ = nullptr;
  char handle_[SNUGFIT_HANDLE_SIZE] = "unset";
};

TEST_F(CudaSharingInC, ExportsABlockAndReportsWhatItsImporterKeeps) {
  void* block = nullptr;
  ASSERT_OK(snugfit_allocate(allocator_, 10 * kMiB, nullptr, &block));
  write(block, 10 * kMiB, 1);
  ASSERT_OK(snugfit_export(allocator_, block, SNUGFIT_EXPORT_NO_WAIT, handle_));
  OtherProcess other;
  must(other.import(handle_));
  ASSERT_OK(snugfit_free(allocator_, block, nullptr));

  ASSERT_EQ(snugfit_allocate(allocator_, 10 * kMiB, nullptr, &block), SNUGFIT_OUT_OF_MEMORY);
  snugfit_out_of_memory report{.struct_size = sizeof report};
  ASSERT_OK(snugfit_last_out_of_memory(&report));
  EXPECT_EQ(report.imported_bytes, 10 * kMiB);
  EXPECT_TRUE(other.sees(1));
  other.close();
  ASSERT_OK(snugfit_allocate(allocator_, 10 * kMiB, nullptr, &block));
}

TEST_F(CudaSharingInC, ImportsABlockUntilItIsDestroyed) {
  OtherProcess other;
  other.open_pool();
  const std::string handle = other.export_new(3 * kMiB);
  snugfit_import* imported = nullptr;
  ASSERT_OK(snugfit_import_open(gpu_, handle.c_str(), 0, &imported));
  other.free();
  void* block = nullptr;
  std::size_t bytes = 0;
  ASSERT_OK(snugfit_import_get_block(imported, &block, nullptr));
  ASSERT_OK(snugfit_import_get_block(imported, &block, &bytes));
  EXPECT_EQ(bytes, 3 * kMiB);
  EXPECT_TRUE(sees(block, bytes, 1));
  EXPECT_GE(other.held_after_a_trim(), bytes);
  snugfit_import_destroy(imported);
  EXPECT_EQ(other.held_after_a_trim(), 0u);

  other.stop();
  EXPECT_TRUE(
      is(snugfit_import_open(gpu_, handle.c_str(), 20, &imported), SNUGFIT_IO_ERROR, "answer"));
  EXPECT_EQ(imported, nullptr);
}

TEST_F(CudaSharingInC, RefusesBadArguments) {
  void* block = nullptr;
  snugfit_import* imported = nullptr;
  ASSERT_OK(snugfit_allocate(allocator_, kKiB, nullptr, &block));
  EXPECT_EQ(snugfit_export(allocator_, block, 2, handle_), SNUGFIT_UNSUPPORTED);
  EXPECT_STREQ(handle_, "");
  EXPECT_EQ(snugfit_export(nullptr, block, 0, handle_), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_EQ(snugfit_export(allocator_, block, 0, nullptr), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_EQ(snugfit_import_open(gpu_, "text", 0, &imported), SNUGFIT_MALFORMED_INPUT);
  EXPECT_EQ(snugfit_import_open(gpu_, nullptr, 0, &imported), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_EQ(snugfit_import_open(nullptr, "text", 0, &imported), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_EQ(snugfit_import_open(gpu_, "text", 0, nullptr), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_EQ(snugfit_import_get_block(nullptr, &block, nullptr), SNUGFIT_INVALID_ARGUMENT);
  snugfit_import_destroy(nullptr);
}

}  // namespace
}  // namespace snugfit::test
