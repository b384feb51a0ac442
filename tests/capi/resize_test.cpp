#include "capi/capi_fixture.hpp"
#include "snugfit/device.hpp"

namespace snugfit::test {
namespace {

TEST_F(CApi, GrowsAndShrinksABlockInPlace) {
  options_.max_bytes = 64 * kMiB;
  ASSERT_OK(allocate(0));
  EXPECT_EQ(stats().held_bytes, 0U);
  EXPECT_EQ(info_of(block_).max_bytes, 64 * kMiB);
  ASSERT_OK(snugfit_resize(allocator_, block_, 4 * kMiB, nullptr));
  std::memset(block_, 3, 4 * kMiB);

  auto options = SNUGFIT_INIT(snugfit_resize_options);
  options.stream = stream_;
  char* const bytes = static_cast<char*>(block_);
  ASSERT_OK(snugfit_resize(allocator_, block_, 16 * kMiB, &options));
  ASSERT_OK(snugfit_device_fill(device_, bytes + 4 * kMiB, 4, 12 * kMiB, stream_));
  ASSERT_OK(snugfit_resize(allocator_, block_, 6 * kMiB, &options));
  ASSERT_OK(snugfit_stream_synchronize(stream_));
  ASSERT_OK(snugfit_trim(allocator_, SNUGFIT_TRIM_WAIT, nullptr));
  EXPECT_EQ(stats().held_bytes, 6 * kMiB);
  EXPECT_EQ(bytes[0], 3);
  EXPECT_EQ(bytes[6 * kMiB - 1], 4);
}

TEST_F(CApi, ABadResizeHasItsOwnStatusAndChangesNothing) {
  options_.max_bytes = 64 * kMiB;
  ASSERT_OK(allocate(kMiB));
  std::memset(block_, 3, kMiB);
  auto options = SNUGFIT_INIT(snugfit_resize_options);
  const auto resize = [&](std::size_t bytes) {
    return snugfit_resize(allocator_, block_, bytes, &options);
  };
  EXPECT_EQ(resize(64 * kMiB + 1), SNUGFIT_PAST_MAX_BYTES);
  EXPECT_EQ(resize(17 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  options.flags = SNUGFIT_ALLOCATE_SHAREABLE;
  EXPECT_TRUE(is(resize(1), SNUGFIT_INVALID_ARGUMENT, "shareable"));
  options.flags = 1U << 20;
  EXPECT_TRUE(is(resize(1), SNUGFIT_UNSUPPORTED, "flags"));
  options.flags = SNUGFIT_ALLOCATE_ON_NATIVE_STREAM;
  options.stream = stream_;
  EXPECT_TRUE(is(resize(1), SNUGFIT_INVALID_ARGUMENT, "not both"));
  options = {};
  EXPECT_TRUE(is(resize(1), SNUGFIT_INVALID_ARGUMENT, "SNUGFIT_INIT"));
  EXPECT_EQ(info_of(block_).requested_bytes, kMiB);
  EXPECT_EQ(static_cast<char*>(block_)[kMiB - 1], 3);

  reopen("mode=regions");
  EXPECT_EQ(allocate(kMiB), SNUGFIT_UNSUPPORTED);
}

TEST_F(CApi, ReallocatesABlockThatHasNoRoomInPlace) {
  ASSERT_OK(allocate(4 * kMiB));
  void* block = block_;
  void* const first_address = block;
  std::memset(block, 3, 4 * kMiB);
  ASSERT_OK(allocate(4 * kMiB));
  EXPECT_EQ(snugfit_resize(allocator_, block, 6 * kMiB, nullptr), SNUGFIT_NO_ROOM_IN_PLACE);
  EXPECT_EQ(snugfit_reallocate(allocator_, &block, 17 * kMiB, 0), SNUGFIT_OUT_OF_MEMORY);
  EXPECT_EQ(snugfit_reallocate(allocator_, &block, 6 * kMiB, 3), SNUGFIT_BAD_ALIGNMENT);
  ASSERT_EQ(block, first_address);
  ASSERT_OK(snugfit_reallocate(allocator_, &block, 6 * kMiB, 0));
  EXPECT_NE(block, first_address);
  EXPECT_EQ(static_cast<char*>(block)[4 * kMiB - 1], 3);
  EXPECT_EQ(stats().live_bytes, 10 * kMiB);
}

}  // namespace
}  // namespace snugfit::test
