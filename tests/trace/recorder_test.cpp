#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>
#include <thread>
#include <vector>

#include "snugfit/bfc_allocator.hpp"
#include "snugfit/host_device.hpp"
#include "snugfit/recording_allocator.hpp"
#include "snugfit/simulated_device.hpp"
#include "support/child_process.hpp"
#include "trace/trace_support.hpp"

namespace snugfit::test {
namespace {

using namespace std::string_literals;

class Recorder : public testing::Test {
 protected:
  std::shared_ptr<RecordingAllocator> record(const std::string& name = "run.csv") {
    return must(RecordingAllocator::create(pool_, folder_ / name));
  }
  Trace recorded(const std::string& name = "run.csv") { return must(read_trace(folder_ / name)); }

  static void churn(Allocator& allocator, int rounds) {
    for (int round = 0; round < rounds; ++round) {
      must(allocator.deallocate(must(allocator.allocate(1000))));
    }
  }

  const std::string pid_ = std::to_string(getpid());
  ScratchFolder folder_;
  std::shared_ptr<Device> device_ = must(HostDevice::create());
  std::shared_ptr<Allocator> pool_ =
      must(BfcAllocator::create(device_, {.limit = {.bytes = 16 * kMiB}}));
};

TEST_F(Recorder, WritesStreamsUsesTagsAndFailures) {
  const Stream first = must(Stream::create(device_));
  const Stream second = must(Stream::create(device_));
  {
    const auto recorder = record();
    const TagScope scope("layer");
    void* const plain = must(recorder->allocate(100));
    void* const queued = must(recorder->allocate(200, {4096, first, Tag("own")}));
    void* const moved = must(recorder->allocate(300, {.stream = first}));
    must(recorder->record_use(queued, StreamRef::bare(second.native())));
    must(recorder->deallocate(queued));
    must(recorder->deallocate(moved, second));
    EXPECT_TRUE(fails_with(recorder->allocate(kGiB), ErrorCode::kOutOfMemory));
    EXPECT_EQ(must(recorder->block_info(plain)).requested_bytes, 100U);
    EXPECT_EQ(recorded().events().size(), 7U) << "a failure is written out at once";
  }
  const Trace trace = recorded();
  EXPECT_EQ(events_of(trace),
            "alloc 0 100 @0; alloc 1 200 @1; alloc 2 300 @1; use 1 200 @2; free 1 200 @1; "
            "free 2 300 @2; failed 3 1073741824 @0; ");
  EXPECT_TRUE(trace.warnings().empty());
  EXPECT_EQ(trace.tag_name(trace.blocks()[0].tag), "layer");
  EXPECT_EQ(trace.tag_name(trace.blocks()[1].tag), "own");
  EXPECT_EQ(trace.blocks()[1].alignment(), 4096U);
  EXPECT_EQ(trace.original_peak_held_bytes(), pool_->stats().peak_held_bytes);
  EXPECT_EQ(trace.readings().back().op, TraceOp::kAvailable);
  EXPECT_EQ(trace.readings().back().bytes, 16 * kMiB - pool_->stats().held_bytes);
}

TEST_F(Recorder, LeavesMistakesAndUnknownBlocksOut) {
  void* const earlier = must(pool_->allocate(50));
  const auto recorder = record();
  char* const block = static_cast<char*>(must(recorder->allocate(1000)));
  EXPECT_EQ(must(recorder->allocate(0)), nullptr);
  EXPECT_TRUE(fails_with(recorder->allocate(8, {.alignment = 3}), ErrorCode::kBadAlignment));
  EXPECT_TRUE(fails_with(recorder->deallocate(block + 256), ErrorCode::kInteriorPointer));
  must(recorder->deallocate(earlier));
  must(recorder->deallocate(block));
  EXPECT_FALSE(recorder->deallocate(block));
  must(recorder->close());
  churn(*recorder, 1);
  EXPECT_EQ(events_of(recorded()), "alloc 0 1000 @0; free 0 1000 @0; ");
}

TEST_F(Recorder, KeepsABlockWhoseFreeWasRefused) {
  const auto device = must(SimulatedDevice::create());
  pool_ = must(BfcAllocator::create(device));
  const auto recorder = record();
  void* const block = must(recorder->allocate(1000));
  EXPECT_FALSE(recorder->deallocate(block, StreamRef::bare(block)));  // No stream's handle.
  must(recorder->close());
  EXPECT_EQ(must(recorded().holders_after(99)).size(), pool_->stats().live_blocks);
}

TEST_F(Recorder, ShortensATagThatNoTraceCouldHold) {
  const std::string start(kMaxTraceTagBytes - 1, 'x');
  must(record()->allocate(8, {.tag = Tag(start + "\xc3\xa9")}));
  EXPECT_EQ(recorded().tag_name(1), start);
}

TEST_F(Recorder, OrdersThreadsThatReuseEachOthersAddresses) {
  constexpr int kThreads = 4;
  const auto recorder = record();
  std::vector<std::thread> threads;
  std::atomic<std::size_t> allocations = 0;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.emplace_back([&, thread] {
      for (int round = 0; round < 500; ++round) {
        // Only one of these fits at a time.
        if (const auto block = recorder->allocate(10 * kMiB + thread)) {
          ++allocations;
          must(recorder->deallocate(*block));
        }
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  must(recorder->close());

  const Trace trace = recorded();
  EXPECT_EQ(trace.events().size(), kThreads * 500 + allocations);
  EXPECT_LT(trace.peak_live_bytes(), 11 * kMiB);
  EXPECT_TRUE(must(trace.holders_after(trace.events().size())).empty());
}

TEST_F(Recorder, AFullDiskFailsNoAllocation) {
  const auto recorder = must(RecordingAllocator::create(pool_, "/dev/full"));
  churn(*recorder, 500);
  EXPECT_TRUE(fails_with(recorder->close(), ErrorCode::kIoError, "No space"));
}

TEST_F(Recorder, ADiskThatFillsUpLeavesTheRowsSoFar) {
  const bool child_passed = holds_in_child([&] {
    const rlimit limit{10000, 10000};
    setrlimit(RLIMIT_FSIZE, &limit);
    const auto recorder = record();
    churn(*recorder, 1000);
    return bool{fails_with(recorder->flush(), ErrorCode::kIoError)};
  });
  EXPECT_TRUE(child_passed);
  const Trace trace = recorded();
  EXPECT_GT(trace.events().size(), 400U);
  EXPECT_EQ(trace.peak_live_bytes(), 1000U);
  EXPECT_EQ(trace.warnings().size(), 1U);
}

TEST_F(Recorder, AKilledProcessLosesLittle) {
  const bool child_passed = holds_in_child([&] {
    const auto recorder = record();
    churn(*recorder, 1000);
    return raise(SIGKILL) != 0;
  });
  EXPECT_FALSE(child_passed);
  const Trace trace = recorded();
  EXPECT_GT(trace.events().size(), 1800U);
  EXPECT_EQ(trace.warnings().size(), 1U);
}

TEST_F(Recorder, ANormalExitEndsTheFileOfARecorderThatIsNeverDestroyed) {
  std::fflush(nullptr);
  const bool child_passed = holds_in_child([&]() -> bool {
    const auto recorder = record();
    churn(*recorder, 3);
    std::exit(0);
  });
  EXPECT_TRUE(child_passed);
  EXPECT_EQ(recorded().events().size(), 6U);
  EXPECT_TRUE(recorded().warnings().empty());
}

TEST_F(Recorder, AForkedChildLeavesItsParentsFileAlone) {
  auto recorder = record();
  churn(*recorder, 2);
  const bool child_passed = holds_in_child([&] {
    churn(*recorder, 1000);
    recorder.reset();
    return true;
  });
  EXPECT_TRUE(child_passed);
  churn(*recorder, 1);
  must(recorder->close());
  EXPECT_EQ(recorded().events().size(), 6U);
  EXPECT_EQ(folder_.file_count(), 1);
}

TEST_F(Recorder, AForkedChildGetsItsOwnFileIfThePathNamesThePid) {
  const auto recorder = record("{pid}.csv");
  void* const inherited = must(recorder->allocate(77));
  const bool child_passed = holds_in_child([&] {
    churn(*recorder, 1);
    must(recorder->deallocate(inherited));
    must(recorder->close());
    return events_of(recorded(std::to_string(getpid()) + ".csv")) ==
           "alloc 0 77 @0; alloc 1 1000 @0; free 1 1000 @0; free 0 77 @0; ";
  });
  EXPECT_TRUE(child_passed);
  must(recorder->close());
  EXPECT_EQ(events_of(recorded(pid_ + ".csv")), "alloc 0 77 @0; ");
  EXPECT_EQ(folder_.file_count(), 2);
}

TEST_F(Recorder, ReplacesTheTraceOfAJobThatHasEnded) {
  // No job is named, its process is gone, or its process id now belongs to another.
  for (const std::string& job : {"other=1"s, "job=2147483647-5"s, "job=" + pid_ + "-0", "job="s}) {
    Trace earlier;
    must(earlier.append({.op = TraceOp::kNote, .tag = job}));
    for (std::uint64_t id = 0; id < 100; ++id) must(earlier.append({.id = id, .bytes = 8}));
    must(write_trace(earlier, folder_ / "run.csv"));
    churn(*record(), 1);
    EXPECT_EQ(recorded().events().size(), 2U) << job;
  }
  EXPECT_EQ(folder_.file_count(), 1);
}

TEST_F(Recorder, TakesAFileThatIsEmptyOrWasCutOffInItsOpening) {
  for (const char* start : {"", "op,id,bytes,str"}) {
    std::ofstream(folder_ / "run.csv") << start;
    churn(*record(), 1);
    EXPECT_EQ(recorded().events().size(), 2U) << start;
  }
}

TEST_F(Recorder, RefusesAFileThatSnugfitDidNotWrite) {
  std::filesystem::create_symlink("mine.csv", folder_ / "link.csv");
  for (const std::string& text : {"epoch,loss\n1,0.5\n"s, kHeader + "alloc,0,8,0\n", "\0"s}) {
    std::ofstream(folder_ / "mine.csv") << text;
    for (const char* name : {"mine.csv", "link.csv"}) {
      EXPECT_TRUE(fails_with(RecordingAllocator::create(pool_, folder_ / name),
                             ErrorCode::kInvalidArgument, "not a trace"));
    }
    EXPECT_EQ(contents_of(folder_ / "mine.csv"), text);
  }
  EXPECT_EQ(folder_.file_count(), 2);
}

TEST_F(Recorder, KeepsEveryTraceOfItsOwnJob) {
  churn(*record(), 1);
  const auto second = record();
  churn(*second, 2);
  churn(*record(), 3);
  EXPECT_TRUE(holds_in_child([&] { return must(record()->path()) != folder_ / "run.csv"; }));
  must(second->close());
  EXPECT_EQ(recorded().events().size(), 2U);
  EXPECT_EQ(recorded("run." + pid_ + ".csv").events().size(), 4U);
  EXPECT_EQ(recorded("run." + pid_ + ".2.csv").events().size(), 6U);
  EXPECT_EQ(folder_.file_count(), 4);
}

TEST_F(Recorder, PassesOverAFileThatIsLockedAndOneThatIsNoTrace) {
  const int locked = open((folder_ / "run.csv").c_str(), O_WRONLY | O_CREAT, 0600);
  ASSERT_EQ(flock(locked, LOCK_EX), 0);
  std::ofstream(folder_ / ("run." + pid_ + ".csv")) << "mine";
  EXPECT_EQ(must(record()->path()), folder_ / ("run." + pid_ + ".2.csv"));
  EXPECT_EQ(contents_of(folder_ / ("run." + pid_ + ".csv")), "mine");
  close(locked);
}

TEST_F(Recorder, FillsInPlaceholdersAndRefusesABadPath) {
  setenv("RANK", "12", 1);
  EXPECT_EQ(must(record("{device}-{rank}.csv")->path()), folder_ / "host-12.csv");
  unsetenv("RANK");
  const auto create = [&](const std::string& path) {
    return RecordingAllocator::create(pool_, path);
  };
  EXPECT_TRUE(fails_with(create(folder_ / "{rnak}.csv"), ErrorCode::kInvalidArgument, "{rnak}"));
  EXPECT_TRUE(fails_with(create(folder_ / "no/run.csv"), ErrorCode::kNotFound, "no/run.csv"));
  EXPECT_TRUE(fails_with(create(""), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(RecordingAllocator::create(nullptr, "x"), ErrorCode::kInvalidArgument));
}

}  // namespace
}  // namespace snugfit::test
