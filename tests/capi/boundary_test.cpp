// What crosses between C and C++: numbers, struct sizes, exceptions and nulls.
#include "capi/capi_fixture.hpp"
#include "snugfit/device.hpp"
#include "snugfit/out_of_memory.hpp"
#include "snugfit/plugin.h"

namespace snugfit::test {
namespace {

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
