#include <unistd.h>

#include <chrono>
#include <thread>

#include "conformance/whole_suite.hpp"
#include "kernels.hpp"
#include "snugfit/config.hpp"
#include "snugfit/scratch.hpp"
#include "snugfit/snugfit.h"
#include "support/child_process.hpp"
#include "support/results.hpp"

namespace snugfit::test {
namespace {

using enum ErrorCode;

constexpr std::size_t kBlockBytes = 2 * kMiB;
constexpr std::size_t kWords = kBlockBytes / sizeof(cl_uint);

/// Kept open, since PoCL restarts its threads whenever its last context goes.
const std::shared_ptr<OpenClDevice>& opencl() {
  static const auto device = must(OpenClDevice::open());
  return device;
}

const bool kRegistered =
    register_whole_suite({.name = "OpenCl", .open = [] { return opencl(); }, .stall = stall});

std::shared_ptr<Allocator> make(const std::string& options) {
  return must(make_allocator(must(parse_config(options)), opencl())).top;
}

class RealKernels : public testing::Test {
 protected:
  RealKernels() { must(opencl()->fill(sum_, 0, kBlockBytes, {})); }

  /// Waits for the queue, then counts the words of the sum that are not expected(index).
  std::size_t wrong_words(NativeStream queue, const std::function<cl_uint(cl_uint)>& expected) {
    must(opencl()->synchronize_stream(queue));
    std::vector<cl_uint> words(kWords);
    must(opencl()->copy(words.data(), sum_, kBlockBytes, CopyKind::kDeviceToHost, {}));
    std::size_t wrong = 0;
    for (cl_uint index = 0; index < kWords; ++index) wrong += words[index] != expected(index);
    return wrong;
  }

  /// A block is filled on the first queue and read late on the second. Meanwhile it is freed, and
  /// the pool, which has room for no other, hands it out to be overwritten.
  std::size_t wrong_words_after_a_late_read(bool declared) {
    const auto pool = make("limit=2MiB");
    void* block = must(pool->allocate(kBlockBytes, {.stream = first_}));
    kernels_.ramp(first_.native(), block, 100, kWords);
    must(second_.wait_for(first_));
    const auto resume = stall(*opencl(), second_.native());
    kernels_.add_reversed(second_.native(), sum_, block, 1, kWords);
    if (declared) must(pool->record_use(block, second_));
    must(pool->deallocate(block, first_));

    const auto again = pool->allocate(kBlockBytes, {.stream = first_, .allow_host_wait = false});
    EXPECT_TRUE(again && *again == block);
    if (again) kernels_.ramp(first_.native(), *again, 5000, kWords);
    if (declared) {
      let_the_driver_run();
      EXPECT_FALSE(must(opencl()->stream_idle(first_.native())));
    } else {
      must(first_.synchronize());
    }
    resume();
    must(first_.synchronize());
    return wrong_words(second_.native(), [](cl_uint index) { return 100 + kWords - 1 - index; });
  }

  static void let_the_driver_run() { std::this_thread::sleep_for(std::chrono::milliseconds(50)); }

  const Kernels kernels_{*opencl()};
  const Stream first_ = must(Stream::create(opencl()));
  const Stream second_ = must(Stream::create(opencl()));
  const std::shared_ptr<Allocator> own_ = make("allocator=direct");
  void* const sum_ = must(own_->allocate(kBlockBytes));
};

TEST_F(RealKernels, AReusedBlockWaitsForTheOtherQueuesRead) {
  EXPECT_EQ(wrong_words_after_a_late_read(/*declared=*/true), 0U);
}

TEST_F(RealKernels, WithoutTheDeclarationThatReadSeesTheNextOwnersBytes) {
  EXPECT_EQ(wrong_words_after_a_late_read(/*declared=*/false), kWords);
}

TEST_F(RealKernels, AnOutOfOrderQueueReusesABlockOnlyAfterItsLastUse) {
  const cl_queue_properties properties[] = {CL_QUEUE_PROPERTIES,
                                            CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  const auto context = static_cast<cl_context>(opencl()->context());
  cl_command_queue queue = clCreateCommandQueueWithProperties(
      context, static_cast<cl_device_id>(opencl()->device_id()), properties, nullptr);
  ASSERT_NE(queue, nullptr);
  {
    const Stream stream = must(Stream::borrow(opencl(), queue));
    const auto pool = make("limit=2MiB");
    void* block = must(pool->allocate(kBlockBytes, {.stream = stream}));
    must(opencl()->fill(block, 1, kBlockBytes, {}));
    cl_event gate = clCreateUserEvent(context, nullptr);
    must_cl(clEnqueueSVMMemcpy(queue, CL_FALSE, sum_, block, kBlockBytes, 1, &gate, nullptr));
    must(pool->deallocate(block, stream));
    EXPECT_EQ(must(pool->allocate(kBlockBytes, {.stream = stream})), block);
    const cl_uint zero = 0;
    must_cl(
        clEnqueueSVMMemFill(queue, block, &zero, sizeof zero, kBlockBytes, 0, nullptr, nullptr));
    let_the_driver_run();
    must_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    EXPECT_EQ(wrong_words(queue, [](cl_uint) { return 0x01010101; }), 0U);
    clReleaseEvent(gate);
  }
  clReleaseCommandQueue(queue);
}

class Pipeline : public RealKernels,
                 public testing::WithParamInterface<std::tuple<const char*, bool>> {};

// The host runs ahead of both queues, under a limit that makes them take turns with the memory.
TEST_P(Pipeline, ProducerAndConsumerShareFourBlocksWithScratch) {
  constexpr cl_uint kRounds = 40;
  const auto [options, bare] = GetParam();
  const auto allocator = make(options);
  const StreamRef producer = bare ? StreamRef::bare(first_.native()) : StreamRef(first_);
  const StreamRef consumer = bare ? StreamRef::bare(second_.native()) : StreamRef(second_);
  std::jthread starter([resume = stall(*opencl(), second_.native())] {
    let_the_driver_run();
    resume();
  });
  for (cl_uint round = 0; round < kRounds; ++round) {
    void* product = must(allocator->allocate(kBlockBytes, {.stream = producer}));
    kernels_.ramp(first_.native(), product, round, kWords);
    must(second_.wait_for(first_));
    {
      OneTimeScratchAllocator scratch(allocator, consumer);
      void* workspace = must(scratch.allocate<cl_uint>(kWords)).data();
      must(opencl()->fill(workspace, 0, kBlockBytes, second_.native()));
      kernels_.add_reversed(second_.native(), workspace, product, 3, kWords);
      kernels_.add_reversed(second_.native(), sum_, workspace, 1, kWords);
    }
    must(allocator->record_use(product, consumer));
    must(allocator->deallocate(product, producer));
  }
  const auto expected = [](cl_uint index) {
    return 3 * (kRounds * index + kRounds * (kRounds - 1) / 2);
  };
  EXPECT_EQ(wrong_words(second_.native(), expected), 0U);
  EXPECT_EQ(allocator->stats().allocation_count, 2 * kRounds);
  must(allocator->check_invariants());
}

INSTANTIATE_TEST_SUITE_P(Allocators, Pipeline,
                         testing::Combine(testing::Values("limit=8MiB,allocator=pool",
                                                          "limit=8MiB,allocator=direct"),
                                          testing::Bool()));

TEST(OpenClOpening, NamesWhatIsMissing) {
  opencl();
  EXPECT_TRUE(fails_with(OpenClDevice::open({.library = WITHOUT_SVM}), kUnsupported,
                         "has no shared virtual memory"));
  EXPECT_TRUE(fails_with(OpenClDevice::open({.library = "libm.so.6"}), kUnsupported, "lacks cl"));
  EXPECT_TRUE(fails_with(OpenClDevice::open({.library = "libabsent.so"}), kNotFound, "libabsent"));
  EXPECT_TRUE(fails_with(open_device("opencl:99"), kNotFound, "no OpenCL device 99"));
  EXPECT_EQ(must(open_device("opencl"))->info().name, "opencl:0");
}

TEST(OpenClOpening, TakesTheAlignmentAndTheLargestAllocationFromTheDriver) {
  const auto device = must(OpenClDevice::open({.library = STRICT_SIZES}));
  EXPECT_EQ(device->info().block_alignment, 4 * kKiB);
  const std::size_t largest = device->info().largest_allocation_bytes;
  EXPECT_EQ(largest, 8 * kMiB - 4 * kKiB);
  for (const std::size_t bytes : {std::size_t{1}, std::size_t{5000}, largest}) {
    void* const address = must(device->allocate(bytes));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % (4 * kKiB), 0U);
    must(device->fill(address, 1, bytes, {}));
    must(device->deallocate(address, bytes));
  }
  EXPECT_TRUE(fails_with(device->allocate(largest + 1), kOutOfMemory, "may be at most"));
}

TEST(OpenClOpening, SaysSoWhenNoDriverIsInstalled) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, whose loader has not started.
  const auto without_drivers = [] {
    setenv("OCL_ICD_VENDORS", "/nonexistent", 1);
    _exit(fails_with(OpenClDevice::open(), kNotFound, "install a driver") ? 0 : 1);
  };
  EXPECT_EXIT(without_drivers(), testing::ExitedWithCode(0), "");
}

TEST(OpenClOpening, TheCApiWorksInTheCallersContextAndQueue) {
  const Stream callers = must(Stream::create(opencl()));
  snugfit_device* device = nullptr;
  snugfit_stream* stream = nullptr;
  snugfit_allocator* allocator = nullptr;
  auto info = SNUGFIT_INIT(snugfit_device_info);
  void* block = nullptr;
  char byte = 0;
  ASSERT_FALSE(snugfit_device_open_opencl(opencl()->context(), 0, &device) ||
               snugfit_device_get_info(device, &info) ||
               snugfit_stream_borrow(device, callers.native(), &stream) ||
               snugfit_allocator_create(nullptr, device, &allocator) ||
               snugfit_allocate(allocator, 100, nullptr, &block) ||
               snugfit_device_fill(device, block, 42, 100, stream))
      << snugfit_last_error();
  must(opencl()->copy(&byte, block, 1, CopyKind::kDeviceToHost, callers.native()));
  must(callers.synchronize());
  EXPECT_EQ(byte, 42);
  EXPECT_EQ(info.native_context, opencl()->context());
  EXPECT_EQ(info.native_device, opencl()->device_id());
  snugfit_device_destroy(device);
  snugfit_stream_destroy(stream);
  snugfit_allocator_destroy(allocator);
}

TEST(OpenClMisuse, GivesErrors) {
  EXPECT_TRUE(fails_with(opencl()->record_event(nullptr), kInvalidArgument, "COMMAND_QUEUE"));
  EXPECT_TRUE(fails_with(opencl()->allocate(kMaxRequestBytes), kOutOfMemory, "may be at most"));
  int local = 0;
  EXPECT_TRUE(fails_with(opencl()->deallocate(&local, 4), kInvalidArgument, "no allocation"));
}

TEST(OpenClProcess, AForkedChildGetsAnErrorAndLeavesTheDriverAlone) {
  auto allocator = make("allocator=direct");
  must(allocator->allocate(100));
  const auto in_child = [&] {
    const bool refused = fails_with(allocator->allocate(100), kForked, "fork") &&
                         fails_with(OpenClDevice::open(), kForked, "fork");
    allocator.reset();
    return refused;
  };
  EXPECT_TRUE(holds_in_child(in_child));
}

TEST(OpenClProcess, StaticObjectsMayOutliveTheDriver) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [] {
    static std::shared_ptr<Allocator> pool;  // Older than the driver, so destroyed after it.
    static std::optional<Stream> stream;
    pool = must(open_allocator("device=opencl")).top;
    stream = must(Stream::create(pool->device()));
    must(pool->deallocate(must(pool->allocate(100, {.stream = *stream}))));
    std::exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace snugfit::test
