// Fork and exit. The stand-in aborts the process on any call that comes after either.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "device/cuda/fixture.hpp"
#include "snugfit/owning_device_memory.hpp"

namespace snugfit::test {
namespace {

using CudaProcessLife = CudaTest;

/// A little of everything that has a destructor, with work still queued.
struct Belongings {
  std::shared_ptr<CudaDevice> device = must(CudaDevice::open());
  Stream stream = must(Stream::create(device));
  std::shared_ptr<Allocator> pool = must(make_cuda_pool(0));
  std::shared_ptr<Allocator> direct = must(make_cuda_direct_allocator(0));
  OwningDeviceMemory pooled = buffer(pool, stream);
  OwningDeviceMemory plain = buffer(direct, StreamRef::bare(stream.native()));

  OwningDeviceMemory buffer(const std::shared_ptr<Allocator>& from, const StreamRef& on) const {
    auto* const block = static_cast<std::byte*>(must(from->allocate(kMiB, {.stream = on})));
    must(device->fill(block, 1, kMiB, on.native()));
    return {from, {block, kMiB}, on};
  }
};

// Made before the driver starts, so destroyed after the driver's own exit handler.
std::optional<Belongings> older_than_the_driver;

TEST_F(CudaProcessLife, StaticObjectsMakeNoCallOnceExitHasBegun) {
  const auto exit_with_statics = [] {
    older_than_the_driver.emplace();
    static const Belongings younger_than_the_driver;
    stand_in::shut_down();
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_statics(), testing::ExitedWithCode(0), "");
}

TEST_F(CudaProcessLife, NorWhenAnotherThreadExits) {
  const auto exit_from_a_thread = [] {
    older_than_the_driver.emplace();
    std::thread([] { std::exit(0); }).join();
  };
  EXPECT_EXIT(exit_from_a_thread(), testing::ExitedWithCode(0), "");
}

TEST_F(CudaProcessLife, AThreadThatAllocatesThroughTheExitIsToldSo) {
  const auto exit_under_load = [] {
    static std::atomic<int> rounds{0};
    static std::atomic<bool> told{false};
    std::atexit([] {  // The last handler to run.
      while (!told) std::this_thread::yield();
    });
    std::thread([gpu = must(CudaDevice::open())] {
      Result<void*> block = nullptr;
      for (; (block = gpu->allocate(kMiB)); ++rounds) (void)gpu->deallocate(*block, kMiB);
      std::fputs(block.error().message(), stderr);
      told = true;
    }).detach();
    while (rounds < 10) std::this_thread::yield();
    std::exit(0);
  };
  EXPECT_EXIT(exit_under_load(), testing::ExitedWithCode(0), "the process is exiting");
}

bool child_is_refused(std::optional<Belongings>& inherited) {
  (void)inherited->pooled.free();
  (void)inherited->plain.free();
  const auto names_fork = [](const auto& result) {
    return !result && result.error().code() == ErrorCode::kForked &&
           std::string_view(result.error().message()).find("fork") != std::string_view::npos;
  };
  const bool refused = names_fork(inherited->pool->allocate(kMiB, {.stream = inherited->stream})) &&
                       names_fork(inherited->direct->allocate(kMiB)) &&
                       names_fork(inherited->stream.synchronize()) &&
                       names_fork(CudaDevice::open({1})) && names_fork(CudaDevice::count());
  inherited.reset();
  return refused;
}

TEST_F(CudaProcessLife, AChildForkedUnderLoadIsRefusedAndMakesNoCall) {
  std::optional<Belongings> belongings(std::in_place);
  std::atomic<bool> stop{false};
  std::thread busy([&] {
    const StreamRef on = StreamRef::bare(CU_STREAM_PER_THREAD);
    while (!stop) {
      for (Allocator* allocator : {belongings->pool.get(), belongings->direct.get()}) {
        must(allocator->deallocate(must(allocator->allocate(4 * kMiB, {.stream = on})), on));
        must(allocator->trim());
      }
    }
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(child_is_refused(belongings) ? 0 : 1);
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  stop = true;
  busy.join();
}

}  // namespace
}  // namespace snugfit::test
