#include <unistd.h>

#include <thread>

#include "capi/capi_fixture.hpp"
#include "snugfit/device.hpp"

namespace snugfit::test {
namespace {

TEST_F(CApi, ATagLastsUntilItIsReleasedAndItsBlocksAreFreed) {
  snugfit_tag again = 0;
  for (int index = 0; index < 4096; ++index) {
    ASSERT_OK(snugfit_tag_create(std::to_string(index).c_str(), &again));
  }
  ASSERT_OK(snugfit_tag_create("request", &options_.tag));
  ASSERT_OK(snugfit_tag_create("request", &again));
  ASSERT_OK(snugfit_tag_release(again));
  options_.flags = SNUGFIT_ALLOCATE_SYNCHRONOUS;
  ASSERT_OK(allocate(1000));
  ASSERT_OK(snugfit_tag_release(again));
  EXPECT_EQ(snugfit_tag_release(again), SNUGFIT_INVALID_ARGUMENT);
  EXPECT_STREQ(snugfit_tag_name(again), "request");
  ASSERT_OK(snugfit_free(allocator_, block_, nullptr));
  EXPECT_STREQ(snugfit_tag_name(again), "");
}

TEST_F(CApi, AllocatesDescribesAndFrees) {
  options_.alignment = 4096;
  ASSERT_OK(snugfit_tag_create("weights", &options_.tag));
  ASSERT_OK(allocate(1000));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block_) % 4096, 0U);
  auto block = SNUGFIT_INIT(snugfit_block_info);
  ASSERT_OK(snugfit_get_block_info(allocator_, block_, &block));
  EXPECT_EQ(block.requested_bytes, 1000U);
  EXPECT_STREQ(block.tag_name, "weights");
  EXPECT_EQ(stats().live_bytes, 1000U);
  EXPECT_EQ(stats().limit_bytes, 16 * kMiB);

  ASSERT_OK(snugfit_free(allocator_, block_, nullptr));
  EXPECT_TRUE(is(snugfit_free(allocator_, block_, nullptr), SNUGFIT_DOUBLE_FREE, "already freed"));
  const std::size_t held = stats().held_bytes;
  std::size_t released = 0;
  ASSERT_OK(snugfit_trim(allocator_, SNUGFIT_TRIM_WAIT, &released));
  EXPECT_EQ(released, held);
  EXPECT_EQ(stats().peak_live_bytes, 1000U);
  ASSERT_OK(snugfit_reset_peaks(allocator_));
  EXPECT_EQ(stats().peak_live_bytes, 0U);
  ASSERT_OK(snugfit_check(allocator_));
}

TEST_F(CApi, OrdersWorkOnItsOwnAndOnNativeStreams) {
  snugfit_stream* other = nullptr;
  void* native = nullptr;
  char byte = 0;
  ASSERT_OK(snugfit_stream_create(device_, &other));
  ASSERT_OK(snugfit_stream_get_native(other, &native));
  options_.stream = stream_;
  ASSERT_OK(allocate(kMiB));
  ASSERT_OK(snugfit_device_fill(device_, block_, 5, kMiB, stream_));
  ASSERT_OK(snugfit_stream_wait_for(other, stream_));
  ASSERT_OK(snugfit_device_copy(device_, &byte, block_, 1, SNUGFIT_COPY_DEVICE_TO_HOST, other));
  ASSERT_OK(snugfit_record_use(allocator_, block_, other));
  ASSERT_OK(snugfit_record_use_native(allocator_, block_, native));
  ASSERT_OK(snugfit_free(allocator_, block_, stream_));

  options_.native_stream = native;
  EXPECT_TRUE(is(allocate(1), SNUGFIT_INVALID_ARGUMENT, "not both"));
  options_.stream = nullptr;
  ASSERT_OK(allocate(kMiB));
  ASSERT_OK(snugfit_free_native(allocator_, block_, native));
  ASSERT_OK(snugfit_stream_synchronize(other));
  EXPECT_EQ(byte, 5);
  snugfit_stream_destroy(other);
}

TEST_F(CApi, ExplainsRunningOutOfMemoryToTheThreadThatDid) {
  ASSERT_OK(allocate(10 * kMiB));
  EXPECT_TRUE(is(allocate(8 * kMiB), SNUGFIT_OUT_OF_MEMORY, "8.00 MiB"));
  EXPECT_EQ(block_, nullptr);
  auto report = SNUGFIT_INIT(snugfit_out_of_memory);
  std::thread([&] {
    EXPECT_STREQ(snugfit_last_error(), "");
    EXPECT_EQ(snugfit_last_out_of_memory(&report), SNUGFIT_NOT_FOUND);
    EXPECT_TRUE(is(allocate(SIZE_MAX), SNUGFIT_SIZE_OVERFLOW, "negative"));
  }).join();
  EXPECT_EQ(snugfit_last_out_of_memory(nullptr), SNUGFIT_INVALID_ARGUMENT);
  ASSERT_OK(snugfit_last_out_of_memory(&report));
  EXPECT_EQ(report.cause, SNUGFIT_CAUSE_TOO_MUCH_LIVE_DATA);
  EXPECT_EQ(report.requested_bytes, 8 * kMiB);
  EXPECT_EQ(report.live_bytes, 10 * kMiB);
  EXPECT_EQ(report.shared_bytes, 0U);
  EXPECT_LT(report.pinned_bytes, 2 * kMiB);
}

TEST_F(CApi, TellsLiveBytesByTagAndWhatIsLeft) {
  ASSERT_OK(allocate(2 * kMiB));
  ASSERT_OK(snugfit_tag_create("cache", &options_.tag));
  ASSERT_OK(allocate(2 * kMiB));
  ASSERT_OK(allocate(4 * kMiB));
  std::string seen;
  const auto visit = [](const snugfit_holder* holder, void* user) {
    *static_cast<std::string*>(user) += std::string(holder->tag_name) + ":" +
                                        std::to_string(holder->bytes / kMiB) + "/" +
                                        std::to_string(holder->blocks) + " ";
  };
  ASSERT_OK(snugfit_visit_holders(allocator_, visit, &seen));
  EXPECT_EQ(seen, "cache:6/2 :2/1 ");
  std::size_t available = 0;
  ASSERT_OK(snugfit_get_available_bytes(allocator_, &available));
  EXPECT_EQ(available, 8 * kMiB);
}

TEST_F(CApi, AGroupSleepsAndWakesAndAGraphKeepsItsMemory) {
  ASSERT_OK(snugfit_group_create(allocator_, &options_.group));
  ASSERT_OK(allocate(4 * kMiB));
  std::memset(block_, 3, 4 * kMiB);
  ASSERT_OK(snugfit_group_sleep(allocator_, options_.group, 0));
  EXPECT_EQ(stats().held_bytes, 0U);
  ASSERT_OK(snugfit_group_wake(allocator_, options_.group));
  EXPECT_EQ(static_cast<char*>(block_)[4 * kMiB - 1], 3);
  ASSERT_OK(snugfit_free(allocator_, block_, nullptr));
  ASSERT_OK(snugfit_group_release(allocator_, std::exchange(options_.group, 0), nullptr));

  snugfit_group graph = 0;
  options_.stream = stream_;
  ASSERT_OK(snugfit_group_create(allocator_, &graph));
  ASSERT_OK(snugfit_capture_begin(allocator_, graph, stream_));
  ASSERT_OK(allocate(4 * kMiB));
  ASSERT_OK(snugfit_free(allocator_, block_, stream_));
  ASSERT_OK(snugfit_capture_end(allocator_, graph));
  ASSERT_OK(snugfit_trim(allocator_, SNUGFIT_TRIM_WAIT, nullptr));
  EXPECT_GE(stats().held_bytes, 4 * kMiB);
  ASSERT_OK(snugfit_group_release(allocator_, graph, stream_));
  ASSERT_OK(snugfit_trim(allocator_, SNUGFIT_TRIM_WAIT, nullptr));
  EXPECT_EQ(stats().held_bytes, 0U);

  reopen("allocator=direct");
  EXPECT_TRUE(is(snugfit_group_create(allocator_, &graph), SNUGFIT_UNSUPPORTED, "need the pool"));
}

TEST_F(CApi, ChecksGuards) {
  reopen("guard=on");
  ASSERT_OK(allocate(1000));
  static_cast<char*>(block_)[1000] = 0;
  EXPECT_TRUE(is(snugfit_check(allocator_), SNUGFIT_CORRUPTION, "1000"));
  ASSERT_OK(snugfit_free(allocator_, block_, nullptr));
}

TEST_F(CApi, RecordsReadsAndReplaysATrace) {
  EXPECT_TRUE(is(snugfit_flush_recording(allocator_), SNUGFIT_FAILED_PRECONDITION, "trace=FILE"));
  const std::string path = testing::TempDir() + "capi" + std::to_string(getpid()) + ".csv";
  reopen("trace=" + path);
  ASSERT_OK(allocate(3 * kMiB));
  ASSERT_OK(allocate(5 * kMiB));
  ASSERT_OK(snugfit_flush_recording(allocator_));
  snugfit_trace* whole = nullptr;
  snugfit_trace* trace = nullptr;
  ASSERT_OK(snugfit_trace_read(path.c_str(), &whole));
  reopen("limit=12MiB");
  unlink(path.c_str());
  ASSERT_OK(snugfit_trace_select_device(whole, 0, &trace));
  snugfit_trace_destroy(whole);
  EXPECT_TRUE(is(snugfit_trace_read(path.c_str(), &whole), SNUGFIT_NOT_FOUND, "capi"));

  auto info = SNUGFIT_INIT(snugfit_trace_info);
  ASSERT_OK(snugfit_trace_get_info(trace, &info));
  EXPECT_EQ(info.events, 2U);
  EXPECT_EQ(info.peak_live_bytes, 8 * kMiB);
  std::size_t capacity = 0;
  ASSERT_OK(snugfit_trace_find_capacity(trace, &capacity));
  EXPECT_EQ(capacity / kMiB, 8U);

  auto options = SNUGFIT_INIT(snugfit_replay_options);
  auto result = SNUGFIT_INIT(snugfit_replay_result);
  options.flags = SNUGFIT_REPLAY_VERIFY | SNUGFIT_REPLAY_VERIFY_CONTENTS;
  options.passes = 3;
  ASSERT_OK(snugfit_trace_replay(trace, allocator_, &options, &result));
  EXPECT_EQ(result.events, 6U);
  options.scale = 2;
  EXPECT_EQ(snugfit_trace_replay(trace, allocator_, &options, &result), SNUGFIT_OUT_OF_MEMORY);
  EXPECT_EQ(result.events, 1U);
  snugfit_trace_destroy(trace);
}

}  // namespace
}  // namespace snugfit::test
