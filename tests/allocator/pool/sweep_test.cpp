// Each test is a script that runs once for every driver call or host allocation in it, with that
// one failing. The books must then be whole, and the same call must work when it is repeated.
#include <cstring>

#include "allocator/pool/sweep_fixture.hpp"

namespace snugfit::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, Sweep,
                         testing::Values(Breakage::kDriverErrs, Breakage::kDriverRefusesOnce,
                                         Breakage::kDriverRunsDry, Breakage::kHeapFailsOnce,
                                         Breakage::kHeapRunsDry));

TEST_P(Sweep, GrowthOfMemoryAndOfTheBooks) {
  sweep_both_modes(16 * kMiB, [&] {
    const Stream stream = flaky_stream();
    std::vector<void*> blocks;
    for (std::size_t index = 0; index < 150; ++index) {
      blocks.push_back(take_flakily(index % 64 == 63 ? 3 * kMiB : kKiB,
                                    {.alignment = kKiB << index % 3, .stream = stream}));
    }
    for (void* const block : blocks) give_flakily(block, stream);
  });
}

TEST_P(Sweep, ANewRegionWhenTheBooksAreFull) {
  // One of these counts leaves the books without a spare record.
  for (std::size_t count = 48; count <= 64; ++count) {
    sweep_both_modes(16 * kMiB, [&] {
      void* const earlier = take(kKiB, {.shareable = true});
      const std::vector<void*> blocks = allocate_many(*pool, count, kKiB);
      give(take_flakily(kKiB, {.shareable = true}));
      free_many(*pool, blocks);
      give(earlier);
    });
  }
}

TEST_P(Sweep, RemappingPagesThatHaveWorkQueued) {
  sweep(device, {.limit = {16 * kMiB}, .views = false}, [&] {
    const Stream streams[] = {flaky_stream(), flaky_stream()};
    const std::vector<void*> blocks = allocate_many(*pool, 8, kPage);
    for (std::size_t index = 0; index < blocks.size(); index += 2) {
      write(blocks[index], streams[index / 4]);
      give_flakily(blocks[index], streams[index / 4]);
    }
    use_once(8 * kMiB, streams[1]);
    free_many(*pool, {blocks.begin() + 1, blocks.end()}, 2);
  });
}

TEST_P(Sweep, MovingHandlesIntoAGapThatTheyDoNotFit) {
  // Handles of four pages.
  use_device({.page_bytes = 4 * kKiB});
  sweep(device, {.limit = {32 * kMiB}, .views = false}, [&] {
    const Stream stream = flaky_stream();
    void* const ballast = take(32 * kMiB - 64 * kKiB);
    const std::vector<void*> blocks = allocate_many(*pool, 4, 16 * kKiB);
    write(blocks[0], stream);
    give(blocks[0], stream);
    give(blocks[2]);
    use_once(kKiB, stream);
    use_once(28 * kKiB, stream);
    free_many(*pool, {ballast, blocks[1], blocks[3]});
  });
}

TEST_P(Sweep, StitchingExtendingAndTrimmingAView) {
  std::size_t runs_with_a_view = 0;
  sweep(device, {.limit = {22 * kMiB}}, [&] {
    const Stream streams[] = {flaky_stream(), flaky_stream()};
    give(take(kKiB));
    const std::vector<void*> blocks = allocate_many(*pool, 3, 3 * kPage);
    for (const std::size_t index : {0, 2}) {
      write(blocks[index], streams[index / 2]);
      give(blocks[index], streams[index / 2]);
    }
    use_once(5 * kPage, streams[1]);
    void* const shared = take_flakily(8 * kPage, {.stream = streams[0]});
    write(shared, streams[0]);
    survive([&] { return pool->record_use(shared, streams[1]); });
    give_flakily(shared, streams[0]);
    void* const kept = take_flakily(5 * kPage, {.stream = streams[1]});
    runs_with_a_view += must(pool->snapshot()).aliases.empty() ? 0 : 1;
    survive([&] { return pool->trim({.wait = true}); });
    write(kept, streams[1]);
    give_flakily(kept, streams[1]);
    give(blocks[1]);
    use_once(3 * kPage, streams[0]);
  });
  EXPECT_GT(runs_with_a_view, 1U);
}

TEST_P(Sweep, DroppingViewsForWantOfAddresses) {
  use_device({.address_space_bytes = 32 * kPage});
  sweep(device, {.limit = {8 * kPage}}, [&] {
    const Stream stream = flaky_stream();
    const std::uint64_t unmaps = device->calls(Calls::kUnmap);
    std::vector<void*> blocks = allocate_many(*pool, 8, kPage, {.stream = stream});
    for (std::size_t turn = 0; turn < 10; ++turn) {
      const std::size_t first = turn % 5;
      const std::size_t second = first + 2 + turn / 5;
      for (const std::size_t index : {first, second}) give(blocks[index], stream);
      use_once(2 * kPage, stream);
      device->complete_all();
      for (const std::size_t index : {first, second})
        blocks[index] = take(kPage, {.stream = stream});
    }
    EXPECT_GT(device->calls(Calls::kUnmap), unmaps);
    free_many(*pool, blocks);
  });
}

TEST_P(Sweep, Rewinding) {
  sweep(device, {.limit = {6 * kPage}}, [&] {
    const Stream streams[] = {flaky_stream(), flaky_stream()};
    for (int round = 0; round < 2; ++round) {
      void* blocks[3];
      for (std::size_t index = 0; index < 3; ++index) {
        blocks[index] = take_flakily(2 * kPage, {.stream = streams[index % 2]});
      }
      for (const std::size_t index : {0, 2}) give(blocks[index], streams[0]);
      use_once(4 * kPage, streams[1]);
      give(blocks[1], streams[1]);
      device->complete_all();
    }
  });
}

TEST_P(Sweep, ReuseAcrossStreamsAndBareHandles) {
  sweep_both_modes(8 * kMiB, [&] {
    const Stream owner = flaky_stream();
    const Stream user = flaky_stream();
    const StreamRef bare = StreamRef::bare(nullptr);
    void* const shared = take_flakily(8 * kMiB, {.stream = owner});
    write(shared, user);
    survive([&] { return pool->record_use(shared, user); });
    give_flakily(shared);
    use_once(3 * kMiB, bare);
    use_once(8 * kMiB, owner);
  });
}

TEST_P(Sweep, TrimmingAfterStreamsHaveDied) {
  sweep_both_modes(8 * kMiB, [&] {
    // The last of these makes the pool clear the others' lanes away.
    for (int index = 0; index < 31; ++index) leave_pending(kKiB, flaky_stream());
    device->complete_all();
    std::optional<Stream> stream = flaky_stream();
    use_once(8 * kMiB, *stream);
    survive([&] {
      stream.reset();
      return Status();
    });
    survive([&] { return pool->trim({.wait = true}); });
  });
}

TEST_P(Sweep, Capture) {
  sweep_both_modes(32 * kMiB, [&] {
    const Stream stream = flaky_stream();
    void* const older = take(4 * kMiB, {.stream = stream});
    write(older, stream);
    give(take(16 * kMiB));
    const Group graph = survive([&] { return pool->create_group(); });
    survive([&] { return pool->begin_capture(graph, stream); });
    must(device->set_capturing(stream.native(), true));
    void* const output = take_flakily(4 * kMiB, {.stream = stream});
    for (void* const block : {older, output}) give_flakily(block, stream);
    must(device->set_capturing(stream.native(), false));
    survive([&] { return pool->end_capture(graph); });
    give(take_flakily(4 * kMiB, {.stream = stream, .group = graph, .address = output}), stream);
    for (void* const block : {older, output}) {
      must(device->queue_work(stream.native(), {block, 4 * kMiB}));  // A replay.
    }
    survive([&] { return pool->release_group(graph, stream); });
    use_once(32 * kMiB, StreamRef::bare(nullptr));
  });
}

TEST_P(Sweep, FreeingABlockInAViewDuringACapture) {
  sweep(device, {.limit = {4 * kPage}}, [&] {
    const Stream stream = flaky_stream();
    const std::vector<void*> blocks = allocate_many(*pool, 4, kPage);
    free_many(*pool, blocks, 2);
    void* const older = take_flakily(2 * kPage, {.stream = stream});
    const Group graph = must(pool->create_group());
    must(pool->begin_capture(graph, stream));
    give_flakily(older, stream);
    must(pool->end_capture(graph));
    must(device->queue_work(stream.native(), {older, 2 * kPage}));  // A replay.
    survive([&] { return pool->release_group(graph, stream); });
    free_many(*pool, {blocks[1], blocks[3]});
  });
}

TEST_P(Sweep, GrowableBlocksThatTakeEachOthersPages) {
  sweep(device, {.limit = {8 * kPage}}, [&] {
    const Stream streams[] = {flaky_stream(), flaky_stream()};
    const AllocationOptions options{
        .stream = streams[0], .tag = Tag("cache"), .max_bytes = 8 * kPage};
    void* const first = take_flakily(0, options);
    void* const second = take_flakily(kPage + 1, options);
    resize_flakily(first, 5 * kPage, streams[0]);
    resize_flakily(first, 100, streams[0]);
    resize_flakily(first, 2 * kPage, streams[1]);
    resize_flakily(second, 6 * kPage, streams[1]);
    resize_flakily(second, 0, streams[1]);
    give_flakily(first);
    void* const third = take_flakily(7 * kPage, options);
    for (void* const block : {second, third}) give_flakily(block);
    use_once(8 * kPage, streams[1]);
    survive([&] { return pool->trim({.wait = true}); });
  });
}

TEST_P(Sweep, ResizingOrdinaryBlocks) {
  sweep_both_modes(16 * kMiB, [&] {
    const Stream streams[] = {flaky_stream(), flaky_stream()};
    void* const block = take(8 * kMiB, {.stream = streams[0]});
    write(block, streams[0]);
    resize_flakily(block, 3 * kMiB + 1, streams[0]);
    resize_flakily(block, 4 * kMiB, streams[0]);
    resize_flakily(block, 8 * kMiB, streams[1]);
    use_once(4 * kMiB, streams[1]);
    give_flakily(block);
  });
}

TEST_P(Sweep, ShrinkingABlockInAView) {
  sweep(device, {.limit = {6 * kPage}}, [&] {
    const Stream stream = flaky_stream();
    const std::vector<void*> blocks = allocate_many(*pool, 6, kPage);
    free_many(*pool, blocks, 2);
    void* const block = take(3 * kPage, {.stream = stream});
    write(block, stream);
    resize_flakily(block, kPage / 2, stream);
    use_once(2 * kPage, stream);
    free_many(*pool, {block, blocks[1], blocks[3], blocks[5]});
    give(take_flakily(kKiB, {.shareable = true}));
  });
}

TEST_P(Sweep, ReallocationKeepsEveryByte) {
  constexpr std::size_t kHostPage = 64 * kKiB;
  const auto host = must(HostDevice::create({.page_bytes = kHostPage}));
  sweep(host, {.limit = {32 * kHostPage}}, [&] {
    // The first is copied, and the second's pages move.
    for (const std::size_t bytes : {3 * kHostPage, 20 * kHostPage}) {
      const std::string wanted(bytes, 'w');
      void* const before = take(kHostPage - kKiB);
      void* block = take(bytes);
      void* const after = take(kHostPage);
      std::memcpy(block, wanted.data(), bytes);
      block = survive([&] { return pool->reallocate(block, bytes + 4 * kHostPage); });
      EXPECT_EQ(std::memcmp(block, wanted.data(), bytes), 0);
      free_many(*pool, {before, block, after});
    }
  });
}

TEST_P(Sweep, SleepAndWakeKeepEveryByte) {
  constexpr std::size_t kHostPage = 64 * kKiB;
  const auto host = must(HostDevice::create({.page_bytes = kHostPage}));
  sweep(host, {.limit = {8 * kHostPage}}, [&] {
    const Group group = must(pool->create_group());
    const std::string wanted(2 * kHostPage, 'w');
    void* const small = take(kKiB, {.group = group});
    const std::vector<void*> large = allocate_many(*pool, 3, wanted.size(), {.group = group});
    std::memcpy(small, wanted.data(), kKiB);
    for (void* const block : large) std::memcpy(block, wanted.data(), wanted.size());
    give(large[1]);
    survive([&] { return pool->sleep(group); });
    give(take(8 * kHostPage));  // Waking must take these pages back.
    survive([&] { return pool->wake(group); });
    EXPECT_EQ(std::memcmp(small, wanted.data(), kKiB), 0);
    for (void* const block : {large[0], large[2]}) {
      EXPECT_EQ(std::memcmp(block, wanted.data(), wanted.size()), 0);
    }
    free_many(*pool, {small, large[0], large[2]});
  });
}

TEST_P(Sweep, SleepUnderQueuedWork) {
  sweep(device, {.limit = {16 * kMiB}}, [&] {
    const Stream stream = flaky_stream();
    const Group group = must(pool->create_group());
    void* const block = take(4 * kMiB, {.stream = stream, .group = group});
    write(block, stream);
    leave_pending(kKiB, StreamRef::bare(nullptr), group);
    survive([&] { return pool->sleep(group, SleepMode::kDiscardContents); });
    leave_pending(16 * kMiB, stream);
    survive([&] { return pool->wake(group); });
    write(block, stream);
    give(block);
  });
}

}  // namespace
}  // namespace snugfit::test
