#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "snugfit/device.hpp"
#include "snugfit/out_of_memory.hpp"
#include "snugfit/plugin.h"
#include "snugfit/snugfit.h"

namespace snugfit::test {
namespace {

#define ASSERT_OK(call) ASSERT_EQ(call, SNUGFIT_OK) << snugfit_last_error()

testing::AssertionResult is(snugfit_status actual, snugfit_status expected, const char* text) {
  return testing::AssertionResult(actual == expected && std::strstr(snugfit_last_error(), text))
         << snugfit_status_name(actual) << ": " << snugfit_last_error();
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(snugfit_device_open("host", &device_));
    ASSERT_OK(snugfit_stream_create(device_, &stream_));
    reopen("limit=16MiB");
  }

  // Bottom first, since any order must do.
  ~CApi() override {
    snugfit_device_destroy(device_);
    snugfit_stream_destroy(stream_);
    snugfit_allocator_destroy(allocator_);
    snugfit_subscription_destroy(subscription_);
  }

  void reopen(const std::string& options) {
    snugfit_allocator_destroy(allocator_);
    ASSERT_OK(snugfit_allocator_create(options.c_str(), device_, &allocator_));
  }

  snugfit_status allocate(std::size_t bytes) {
    return snugfit_allocate(allocator_, bytes, &options_, &block_);
  }

  snugfit_stats stats() const {
    auto stats = SNUGFIT_INIT(snugfit_stats);
    EXPECT_EQ(snugfit_get_stats(allocator_, &stats), SNUGFIT_OK);
    return stats;
  }

  snugfit_block_info info_of(const void* block) const {
    auto info = SNUGFIT_INIT(snugfit_block_info);
    EXPECT_EQ(snugfit_get_block_info(allocator_, block, &info), SNUGFIT_OK);
    return info;
  }

  snugfit_status subscribe(std::function<void(const snugfit_pressure&)> callback) {
    on_pressure_ = std::move(callback);
    const auto call = [](const snugfit_pressure* pressure, void* test) {
      static_cast<CApi*>(test)->on_pressure_(*pressure);
    };
    return snugfit_on_pressure(allocator_, call, this, &subscription_);
  }

  snugfit_device* device_ = nullptr;
  snugfit_stream* stream_ = nullptr;
  snugfit_allocator* allocator_ = nullptr;
  snugfit_allocation_options options_ = SNUGFIT_INIT(snugfit_allocation_options);
  void* block_ = nullptr;
  snugfit_subscription* subscription_ = nullptr;
  std::function<void(const snugfit_pressure&)> on_pressure_;
};

TEST(CApiNumbers, AreThoseOfTheCppApi) {
  const char* const names[] = {"ok",
                               "out_of_memory",
                               "invalid_argument",
                               "size_overflow",
                               "bad_alignment",
                               "double_free",
                               "foreign_pointer",
                               "interior_pointer",
                               "not_found",
                               "unsupported",
                               "failed_precondition",
                               "device_error",
                               "capturing",
                               "forked",
                               "corruption",
                               "malformed_input",
                               "io_error",
                               "host_memory_exhausted",
                               "past_max_bytes",
                               "no_room_in_place",
                               "unknown"};
  for (snugfit_status status = 0; const char* name : names) {
    EXPECT_STREQ(snugfit_status_name(status++), name);
  }
  const auto cause = [](int number) { return to_string(static_cast<OutOfMemoryCause>(number)); };
  EXPECT_STREQ(cause(SNUGFIT_CAUSE_FRAGMENTATION), "fragmentation");
  EXPECT_STREQ(cause(SNUGFIT_CAUSE_ADDRESS_SPACE), "address_space");
  EXPECT_STREQ(cause(SNUGFIT_CAUSE_DRIVER_REFUSAL), "driver_refusal");
  EXPECT_STREQ(cause(SNUGFIT_CAUSE_OPTIONAL), "optional");
  EXPECT_STREQ(cause(SNUGFIT_CAUSE_LARGEST_ALLOCATION), "largest_allocation");
  static_assert(MemoryType{SNUGFIT_MEMORY_PINNED_HOST} == MemoryType::kPinnedHost);
  static_assert(MemoryType{SNUGFIT_MEMORY_UNIFIED} == MemoryType::kUnified);
  static_assert(CopyKind{SNUGFIT_COPY_HOST_TO_DEVICE} == CopyKind::kHostToDevice);
  static_assert(CopyKind{SNUGFIT_COPY_DEVICE_TO_HOST} == CopyKind::kDeviceToHost);
  EXPECT_STREQ(snugfit_version(), VERSION);
}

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

TEST_F(CApi, APressureCallbackHearsWhoAsksAndShrinksItsCache) {
  reopen("limit=16MiB,name=server");
  options_.max_bytes = 16 * kMiB;
  ASSERT_OK(allocate(12 * kMiB));
  void* const cache = block_;
  int calls = 0;
  ASSERT_OK(subscribe([&](const snugfit_pressure& pressure) {
    ++calls;
    EXPECT_EQ(pressure.struct_size, sizeof pressure);
    EXPECT_STREQ(pressure.allocator_name, "server");
    EXPECT_EQ(pressure.is_own, 1U);
    EXPECT_STREQ(snugfit_tag_name(pressure.tag), "batch");
    EXPECT_EQ(pressure.requested_bytes, 10 * kMiB);
    EXPECT_EQ(pressure.shortfall_bytes, 6 * kMiB);
    ASSERT_OK(snugfit_resize(allocator_, cache, 6 * kMiB, nullptr));
  }));
  options_.max_bytes = 0;
  ASSERT_OK(snugfit_tag_create("batch", &options_.tag));
  options_.flags = SNUGFIT_ALLOCATE_OPTIONAL;
  EXPECT_EQ(allocate(10 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  EXPECT_EQ(calls, 0);
  options_.flags = 0;
  ASSERT_OK(allocate(10 * kMiB));
  EXPECT_EQ(calls, 1);

  snugfit_subscription_destroy(std::exchange(subscription_, nullptr));
  EXPECT_EQ(allocate(kMiB), SNUGFIT_OUT_OF_MEMORY);
  EXPECT_EQ(calls, 1);
}

TEST_F(CApi, ACallbacksOwnFailuresLeaveNoTrace) {
  ASSERT_OK(allocate(12 * kMiB));
  void* cache = block_;
  int calls = 0;
  ASSERT_OK(subscribe([&](const snugfit_pressure&) {
    ++calls;
    EXPECT_TRUE(is(snugfit_reset_peaks(nullptr), SNUGFIT_INVALID_ARGUMENT, "is null"));
    ASSERT_OK(snugfit_free(allocator_, std::exchange(cache, nullptr), nullptr));
  }));
  std::thread([&] {
    ASSERT_OK(allocate(12 * kMiB));
    EXPECT_STREQ(snugfit_last_error(), "");
  }).join();

  cache = block_;
  EXPECT_EQ(allocate(SIZE_MAX), SNUGFIT_SIZE_OVERFLOW);
  const char* const earlier = snugfit_last_error();
  ASSERT_OK(allocate(12 * kMiB));
  EXPECT_EQ(snugfit_last_error(), earlier);
  EXPECT_TRUE(is(allocate(12 * kMiB), SNUGFIT_OUT_OF_MEMORY, "12.00 MiB"));
  EXPECT_EQ(calls, 3);
}

TEST_F(CApi, AnObserverHearsEachRefusal) {
  using Refusals = std::vector<std::pair<snugfit_out_of_memory, std::string>>;
  Refusals heard;
  const auto observe = [](const snugfit_out_of_memory* report, const char* message, void* user) {
    EXPECT_EQ(snugfit_reset_peaks(nullptr), SNUGFIT_INVALID_ARGUMENT);
    static_cast<Refusals*>(user)->emplace_back(*report, message);
  };
  ASSERT_OK(snugfit_on_failure(allocator_, observe, &heard, &subscription_));
  ASSERT_OK(allocate(10 * kMiB));
  EXPECT_EQ(allocate(8 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  ASSERT_EQ(heard.size(), 1U);
  EXPECT_EQ(heard[0].second, snugfit_last_error());
  EXPECT_EQ(heard[0].first.cause, SNUGFIT_CAUSE_TOO_MUCH_LIVE_DATA);
  EXPECT_EQ(heard[0].first.shortfall_bytes, 2 * kMiB);
  options_.flags = SNUGFIT_ALLOCATE_OPTIONAL;
  EXPECT_EQ(allocate(12 * kMiB), SNUGFIT_OUT_OF_MEMORY);
  ASSERT_EQ(heard.size(), 2U);
  EXPECT_EQ(heard[1].first.shortfall_bytes, 6 * kMiB);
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

TEST_F(CApi, TakesOlderAndNewerStructs) {
  struct {
    snugfit_allocation_options known;
    std::uint64_t later;
  } options = {{.struct_size = 16, .alignment = 8192, .group = 999}, 1};
  ASSERT_OK(snugfit_allocate(allocator_, 1, &options.known, &block_));  // The group lies beyond.
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block_) % 8192, 0U);
  options.known = {.struct_size = sizeof options};
  EXPECT_TRUE(is(snugfit_allocate(allocator_, 1, &options.known, &block_), SNUGFIT_UNSUPPORTED,
                 "newer snugfit"));
  options.later = 0;
  ASSERT_OK(snugfit_allocate(allocator_, 1, &options.known, &block_));
  options_.flags = 1U << 20;
  EXPECT_TRUE(is(allocate(1), SNUGFIT_UNSUPPORTED, "flags"));

  struct {
    snugfit_stats known;
    std::uint64_t later;
  } stats = {{.struct_size = 16, .live_blocks = 999}, 999};
  ASSERT_OK(snugfit_get_stats(allocator_, &stats.known));
  EXPECT_EQ(stats.known.allocation_count, 2U);
  EXPECT_EQ(stats.known.live_blocks, 999U);
  stats.known.struct_size = sizeof stats;
  ASSERT_OK(snugfit_get_stats(allocator_, &stats.known));
  EXPECT_EQ(stats.known.live_blocks, 2U);
  EXPECT_EQ(stats.later, 0U);
  stats.known.struct_size = 0;
  EXPECT_TRUE(
      is(snugfit_get_stats(allocator_, &stats.known), SNUGFIT_INVALID_ARGUMENT, "SNUGFIT_INIT"));
}

TEST_F(CApi, OpensALinkedPluginAndLetsNoExceptionOut) {
  static const snugfit_plugin table = {
      SNUGFIT_PLUGIN_HEADER, .name = "linked", .memory_type = SNUGFIT_MEMORY_UNIFIED,
      .allocate = [](auto...) -> snugfit_status { throw std::runtime_error("no"); },
      .deallocate = [](auto...) { return 0; }};
  snugfit_device* linked = nullptr;
  snugfit_allocator_destroy(allocator_);
  ASSERT_OK(snugfit_device_open_plugin(&table, 0, &linked));
  ASSERT_OK(snugfit_allocator_create(nullptr, linked, &allocator_));
  snugfit_device_destroy(linked);
  EXPECT_TRUE(is(allocate(1), SNUGFIT_DEVICE_ERROR, "threw"));

  auto info = SNUGFIT_INIT(snugfit_device_info);
  std::size_t bytes = 0;
  ASSERT_OK(snugfit_allocator_get_device(allocator_, &linked));
  ASSERT_OK(snugfit_device_get_info(linked, &info));
  EXPECT_STREQ(info.name, "linked:0");
  EXPECT_EQ(info.memory_type, SNUGFIT_MEMORY_UNIFIED);
  EXPECT_EQ(info.block_alignment, kMinAlignment);
  EXPECT_EQ(info.largest_allocation_bytes, 0U);
  EXPECT_TRUE(is(snugfit_device_get_free_bytes(linked, &bytes), SNUGFIT_UNSUPPORTED, "usage"));
  EXPECT_TRUE(is(snugfit_device_fill(linked, &bytes, 0, 1, stream_), SNUGFIT_INVALID_ARGUMENT,
                 "a stream of host"));
  snugfit_device_destroy(linked);
}

TEST_F(CApi, AFailedConstructorLeavesNull) {
  snugfit_allocator* allocator = allocator_;
  EXPECT_TRUE(is(snugfit_allocator_create("limt=1", nullptr, &allocator), SNUGFIT_INVALID_ARGUMENT,
                 "limt"));
  EXPECT_EQ(allocator, nullptr);
}

/// Calls `function` with nothing but nulls and zeros, and then with a first argument as well.
template <typename First, typename... Rest>
void expect_nulls_refused(const char* name, snugfit_status (*function)(First, Rest...),
                          std::type_identity_t<First> first = {}) {
  EXPECT_TRUE(is(function(First{}, Rest{}...), SNUGFIT_INVALID_ARGUMENT, "is null")) << name;
  EXPECT_TRUE(is(function(first, Rest{}...), SNUGFIT_INVALID_ARGUMENT, "is null")) << name;
}

TEST_F(CApi, RefusesEveryNull) {
#define REFUSES(name, ...) expect_nulls_refused(#name, snugfit_##name __VA_OPT__(, ) __VA_ARGS__)
  REFUSES(device_open, "host"), REFUSES(device_open_plugin), REFUSES(device_open_opencl);
  REFUSES(device_get_info, device_), REFUSES(device_get_free_bytes, device_);
  REFUSES(device_copy), REFUSES(device_fill);
  REFUSES(stream_create, device_), REFUSES(stream_borrow, device_), REFUSES(stream_synchronize);
  REFUSES(stream_get_native, stream_), REFUSES(stream_wait_for, stream_);
  REFUSES(allocator_create), REFUSES(allocator_get_device, allocator_), REFUSES(tag_create, "a");
  REFUSES(allocate, allocator_), REFUSES(free), REFUSES(free_native), REFUSES(trim);
  REFUSES(record_use, allocator_), REFUSES(record_use_native), REFUSES(check);
  REFUSES(free_native_last), REFUSES(resize), REFUSES(reallocate, allocator_);
  REFUSES(get_available_bytes, allocator_), REFUSES(visit_holders, allocator_);
  REFUSES(on_pressure, allocator_), REFUSES(on_failure, allocator_);
  REFUSES(get_stats, allocator_), REFUSES(reset_peaks), REFUSES(get_block_info, allocator_);
  REFUSES(group_create, allocator_), REFUSES(group_release), REFUSES(group_sleep);
  REFUSES(group_wake), REFUSES(capture_begin, allocator_), REFUSES(capture_end);
  REFUSES(flush_recording), REFUSES(trace_read, "a"), REFUSES(trace_select_device);
  REFUSES(trace_get_info), REFUSES(trace_replay), REFUSES(trace_find_capacity);
#undef REFUSES
  snugfit_device* device = nullptr;
  snugfit_stream* stream = nullptr;
  snugfit_trace* trace = nullptr;
  for (const snugfit_status status :
       {snugfit_device_open(nullptr, &device), snugfit_device_open_plugin(nullptr, 0, &device),
        snugfit_device_open_opencl(nullptr, 0, &device),
        snugfit_allocator_get_device(nullptr, &device), snugfit_stream_create(nullptr, &stream),
        snugfit_stream_borrow(nullptr, nullptr, &stream), snugfit_trace_read(nullptr, &trace),
        snugfit_trace_select_device(nullptr, 0, &trace),
        snugfit_on_pressure(allocator_, nullptr, nullptr, &subscription_),
        snugfit_on_failure(allocator_, nullptr, nullptr, &subscription_),
        snugfit_device_fill(device_, nullptr, 0, 1, nullptr),
        snugfit_device_copy(device_, &trace, nullptr, 1, 0, nullptr)}) {
    EXPECT_EQ(status, SNUGFIT_INVALID_ARGUMENT);
  }
  snugfit_device_destroy(device);
  snugfit_stream_destroy(stream);
  snugfit_trace_destroy(trace);
}

}  // namespace
}  // namespace snugfit::test
