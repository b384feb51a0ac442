#include "snugfit/plugin.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "conformance/device/device_conformance.hpp"
#include "conformance/whole_suite.hpp"
#include "remote_plugin.hpp"
#include "snugfit/config.hpp"
#include "snugfit/plugin_device.hpp"
#include "support/child_process.hpp"
#include "support/results.hpp"

// A plug-in is not called during exit, so what it made stays. resources_in_use() finds true leaks.
extern "C" const char* __lsan_default_suppressions() { return "leak:libremote_plugin\n"; }

namespace snugfit::test {
namespace {

using enum ErrorCode;

const std::string kRemote = PLUGINS "libremote_plugin.so";

const bool kExampleRegistered = register_whole_suite({
    .name = "ExamplePlugin",
    .open = [] { return must(open_plugin_device(ACME)); },
    .verify = [](Device& device) { EXPECT_EQ(must(device.free_bytes()), 4 * kGiB); },
});

const bool kRemoteRegistered = register_whole_suite({
    .name = "RemotePlugin",
    .open = [] { return must(open_plugin_device(kRemote)); },
    .stall = [](Device&, NativeStream stream) { return remote::stall(stream); },
    .verify = [](Device&) { EXPECT_EQ(remote::resources_in_use(), 0); },
});

std::string odd(const char* kind) { return PLUGINS + std::string(kind) + ".so"; }

std::string scratch_path() { return testing::TempDir() + "plugin" + std::to_string(getpid()); }

/// A copy of the remote plug-in's table, to be altered.
snugfit_plugin remote_table() { return remote::table(); }

template <std::size_t bytes>
std::size_t answer(void*) {
  return bytes;
}

TEST(PluginLoading, NamesWhatIsWrongWithTheFile) {
  EXPECT_TRUE(fails_with(open_plugin_device(odd("absent")), kNotFound, "absent.so"));
  EXPECT_TRUE(fails_with(open_plugin_device("libabsent.so"), kNotFound, "libabsent.so"));
  EXPECT_TRUE(fails_with(open_plugin_device(""), kInvalidArgument, "no file name"));
  EXPECT_TRUE(fails_with(open_plugin_device(kRemote + '\0'), kInvalidArgument, "no file name"));
  EXPECT_TRUE(fails_with(open_plugin_device("./\x1b[2J"), kNotFound, "\\x1"));
  EXPECT_TRUE(fails_with(open_plugin_device(PLUGINS), kMalformedInput, "not a regular file"));
  EXPECT_TRUE(
      fails_with(open_plugin_device(SNUGFIT_SOURCE_DIR "/LICENSE"), kMalformedInput, "ELF"));
  EXPECT_TRUE(fails_with(open_plugin_device(odd("no_plugin")), kMalformedInput,
                         "does not export snugfit_get_plugin"));
}

TEST(PluginLoading, SurvivesAPipeAndAHalfCopiedLibrary) {
  const std::string path = scratch_path();
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_TRUE(fails_with(open_plugin_device(path), kMalformedInput, "not a regular file"));
  unlink(path.c_str());
  std::ofstream(path) << std::ifstream(ACME).rdbuf();
  ASSERT_EQ(truncate(path.c_str(), 5000), 0);
  EXPECT_TRUE(fails_with(open_plugin_device(path), kMalformedInput, "cut short"));
  unlink(path.c_str());
}

TEST(PluginLoading, NamesWhatIsWrongWithTheTable) {
  EXPECT_TRUE(fails_with(open_plugin_device(odd("null_table")), kMalformedInput, "gave null"));
  EXPECT_TRUE(fails_with(open_plugin_device(odd("newer_major")), kUnsupported, "needs version 2"));
  EXPECT_TRUE(fails_with(open_plugin_device(odd("no_deallocate")), kMalformedInput,
                         "lacks the required deallocate()"));

  using Table = snugfit_plugin;
  const std::pair<const char*, void (*)(Table&)> faults[] = {
      {"SNUGFIT_PLUGIN_HEADER", [](Table& table) { table.major_version = 0; }},
      {"struct_size of 16", [](Table& table) { table.struct_size = 16; }},
      {"has no name", [](Table& table) { table.name = nullptr; }},
      {"is named 'a,b'", [](Table& table) { table.name = "a,b"; }},
      {"memory_type 0", [](Table& table) { table.memory_type = 0; }},
      {"required allocate()", [](Table& table) { table.allocate = nullptr; }},
      {"copies but lacks fill()", [](Table& table) { table.fill = nullptr; }},
      {"lacks allocate_pinned()", [](Table& table) { table.allocate_pinned = nullptr; }},
      {"page mapping but lacks unmap()", [](Table& table) { table.unmap = nullptr; }},
      {"streams but lacks release_event()",
       [](Table& table) { table.struct_size = offsetof(Table, release_event) + 4; }},
      {"page_bytes() returned 5000", [](Table& table) { table.page_bytes = answer<5000>; }},
      {"block_alignment() returned 768, which is no power of two",
       [](Table& table) { table.block_alignment = answer<768>; }},
      {"returned 128, which is no", [](Table& table) { table.block_alignment = answer<128>; }},
      {"returned 131072, which is no",
       [](Table& table) { table.block_alignment = answer<128 * kKiB>; }},
      {"more than a page of 4.00 KiB",
       [](Table& table) {
         table.page_bytes = answer<4096>;
         table.block_alignment = answer<8192>;
       }},
      {"largest_allocation_bytes() returned 65535, which is less than a page",
       [](Table& table) { table.largest_allocation_bytes = answer<65535>; }},
      {"less than the block alignment of 4.00 KiB",
       [](Table& table) {
         table.page_bytes = answer<0>;
         table.block_alignment = answer<4096>;
         table.largest_allocation_bytes = answer<4095>;
       }},
  };
  for (const auto& [message, plant] : faults) {
    Table table = remote_table();
    plant(table);
    EXPECT_TRUE(fails_with(open_plugin_device(table), kMalformedInput, message)) << message;
  }
  EXPECT_EQ(remote::open_devices(), 0);
}

TEST(PluginLoading, OlderAndNewerStructsKeepWorking) {
  for (const char* kind : {"older", "minor_1", "newer_minor"}) {
    const auto allocator = must(open_allocator("device=" + odd(kind))).top;
    EXPECT_FALSE(allocator->device()->info().has_streams);
    EXPECT_EQ(allocator->device()->info().block_alignment, kMinAlignment);
    EXPECT_EQ(allocator->device()->info().largest_allocation_bytes, 0U);
    auto* block = static_cast<char*>(must(allocator->allocate(1000)));
    must(allocator->device()->fill(block, 7, 1000, {}));
    EXPECT_EQ(block[999], 7);
    must(allocator->deallocate(block));
  }
}

TEST(PluginDevice, RefusesMisalignedMemoryUnderEitherAllocator) {
  for (const std::string kind : {"pool", "direct"}) {
    const auto allocator =
        must(open_allocator("allocator=" + kind + ",device=" + odd("misaligned")));
    EXPECT_TRUE(fails_with(allocator.top->allocate(100), kDeviceError, "misaligned address"));
    EXPECT_EQ(allocator.top->stats().held_bytes, 0U);
  }
}

TEST(PluginDevice, TurnsEveryKindOfFailureIntoAnError) {
  const auto allocate_with = [](decltype(snugfit_plugin::allocate) allocate) {
    snugfit_plugin table = remote_table();
    table.allocate = allocate;
    table.last_error = [] { return "the fan fell off\n"; };
    return must(open_plugin_device(table))->allocate(100);
  };
  EXPECT_TRUE(fails_with(allocate_with([](auto...) { return -5; }), kDeviceError,
                         "allocate() failed with status -5: the fan fell off\\x0"));
  EXPECT_TRUE(fails_with(allocate_with([](auto...) { return 0; }), kOutOfMemory, "returned null"));
  EXPECT_TRUE(fails_with(allocate_with([](auto...) -> int { throw 1; }), kDeviceError, "threw"));
  snugfit_plugin table = remote_table();
  table.block_alignment = [](void*) -> size_t { throw 1; };
  EXPECT_TRUE(fails_with(open_plugin_device(table), kDeviceError, "block_alignment() threw"));
}

TEST(PluginDevice, IsAskedForItsAlignmentAndNeverForMoreThanItsLargestAllocation) {
  static std::size_t alignment_asked;
  snugfit_plugin table = remote_table();
  table.block_alignment = answer<4096>;
  table.largest_allocation_bytes = answer<kMiB>;
  table.allocate = [](void* device, size_t bytes, size_t alignment, void** address) {
    alignment_asked = alignment;
    return remote::table().allocate(device, bytes, alignment, address);
  };
  const auto device = must(open_plugin_device(table));
  EXPECT_EQ(device->info().block_alignment, 4096U);
  EXPECT_EQ(device->info().largest_allocation_bytes, kMiB);
  must(device->deallocate(must(device->allocate(kMiB)), kMiB));
  EXPECT_EQ(alignment_asked, 4096U);
  EXPECT_TRUE(fails_with(device->allocate(kMiB + 1), kOutOfMemory, "at most 1.00 MiB"));
  EXPECT_TRUE(fails_with(device->create_handle(2 * kMiB), kOutOfMemory, "at most 1.00 MiB"));

  const auto pinned = must(open_plugin_device(table, {.pinned_host = true}));
  EXPECT_EQ(pinned->info().block_alignment, kMinAlignment);
  EXPECT_EQ(pinned->info().largest_allocation_bytes, 0U);
}

TEST(PluginDevice, HasItsAlignmentAndLargestAllocationHonouredByEveryAllocator) {
  for (const bool maps_pages : {true, false}) {
    snugfit_plugin table = remote_table();
    if (!maps_pages) table.page_bytes = answer<0>;
    table.block_alignment = answer<4096>;
    table.largest_allocation_bytes = answer<kMiB>;
    for (const std::string options : {"allocator=pool", "allocator=direct", "guard=on"}) {
      SCOPED_TRACE(options + (maps_pages ? " with pages" : " without pages"));
      const auto allocator = must(open_allocator(options, must(open_plugin_device(table)))).top;
      std::vector<void*> blocks;
      for (std::size_t bytes = 1; bytes < 900 * kKiB; bytes += bytes / 4 + 1) {
        blocks.push_back(must(allocator->allocate(bytes)));
        ASSERT_EQ(reinterpret_cast<std::uintptr_t>(blocks.back()) % 4096, 0U) << bytes;
      }
      // Only pages can be joined into a larger block.
      const Result<void*> large = allocator->allocate(5 * kMiB);
      EXPECT_EQ(large.ok(), maps_pages && options != "allocator=direct");
      if (large) blocks.push_back(*large);
      for (void* block : blocks) must(allocator->deallocate(block));
    }
  }
}

/// The remote plug-in's two devices, each with a stream.
struct TwoChips {
  explicit TwoChips(bool shares_events) {
    if (shares_events) table.flags |= SNUGFIT_PLUGIN_SHARES_EVENTS;
  }

  Stream stream_of(int ordinal) const {
    return must(Stream::create(must(open_plugin_device(table, {.ordinal = ordinal}))));
  }

  snugfit_plugin table = remote_table();
};

TEST(PluginDevice, OrdersStreamsAcrossItsOwnDevicesOnlyIfItOffersThat) {
  const TwoChips apart(false);
  EXPECT_TRUE(
      fails_with(apart.stream_of(1).wait_for(apart.stream_of(0)), kUnsupported, "cannot wait"));
  const TwoChips chips(true);
  const TwoChips other_vendor(true);
  const Stream first = chips.stream_of(0);
  const Stream second = chips.stream_of(1);
  EXPECT_TRUE(fails_with(other_vendor.stream_of(1).wait_for(first), kUnsupported, "cannot wait"));

  const auto resume = remote::stall(first.native());
  must(second.wait_for(first));
  EXPECT_FALSE(must(second.device()->stream_idle(second.native())));
  resume();
  must(second.synchronize());
}

TEST(PluginDevice, ReusesABlockOnlyBehindTheWorkOfItsOtherDevice) {
  for (const bool shares_events : {false, true}) {
    SCOPED_TRACE(shares_events);
    const TwoChips chips(shares_events);
    const Stream own = chips.stream_of(0);
    const Stream other = chips.stream_of(1);
    const auto pool = must(open_allocator("limit=4MiB", own.device())).top;
    void* const block = must(pool->allocate(4 * kMiB, {.stream = own}));
    const auto resume = remote::stall(other.native());
    must(other.device()->fill(block, 1, 4 * kMiB, other.native()));
    must(pool->record_use(block, other));
    must(pool->deallocate(block, own));

    Result<void*> next = pool->allocate(4 * kMiB, {.stream = own, .allow_host_wait = false});
    EXPECT_EQ(next.ok(), shares_events);
    if (next) must(own.device()->fill(*next, 2, 4 * kMiB, own.native()));
    EXPECT_EQ(must(own.device()->stream_idle(own.native())), !shares_events);
    resume();
    if (!next) {
      next = pool->allocate(4 * kMiB, {.stream = own});
      must(own.device()->fill(must(next), 2, 4 * kMiB, own.native()));
    }
    must(own.synchronize());
    must(other.synchronize());
    char last = 0;
    must(own.device()->copy(&last, *next, 1, CopyKind::kDeviceToHost, {}));
    EXPECT_EQ(last, 2);
  }
}

TEST(PluginDevice, GetsTheDirectAllocatorWithTrueSizesAndStatisticsIfItAsks) {
  snugfit_plugin table = remote_table();
  EXPECT_TRUE(must(open_allocator("", must(open_plugin_device(table)))).pool);
  table.flags |= SNUGFIT_PLUGIN_PREFERS_DIRECT;
  const AllocatorStack stack = must(open_allocator("", must(open_plugin_device(table))));
  ASSERT_TRUE(stack.direct);
  EXPECT_EQ(stack.top->memory_type(), MemoryType::kDevice);
  void* block = must(stack.top->allocate(12345));
  EXPECT_EQ(stack.top->stats().live_bytes, 12345U);
  EXPECT_EQ(remote::resources_in_use(), 1);
  must(stack.top->deallocate(block));  // The plug-in refuses any other size than it was asked for.
  EXPECT_EQ(remote::resources_in_use(), 0);
  EXPECT_EQ(stack.top->stats().peak_live_bytes, 12345U);
}

TEST(PluginDevice, FitsWhatHolesCannotAndMapsTwiceOnlyIfItOffersThat) {
  for (const bool offers : {false, true}) {
    snugfit_plugin table = remote_table();
    if (!offers) table.flags = table.minor_version = 0;
    const auto pool = must(open_allocator("limit=32MiB", must(open_plugin_device(table)))).top;
    std::vector<void*> blocks;
    for (int index = 0; index < 8; ++index) blocks.push_back(must(pool->allocate(4 * kMiB)));
    must(pool->device()->fill(blocks[1], 9, 4 * kMiB, {}));
    for (int index = 0; index < 8; index += 2) must(pool->deallocate(blocks[index]));
    must(pool->device()->fill(must(pool->allocate(16 * kMiB)), 1, 16 * kMiB, {}));
    char kept = 0;
    must(pool->device()->copy(&kept, blocks[1], 1, CopyKind::kDeviceToHost, {}));
    EXPECT_EQ(kept, 9);
    EXPECT_EQ(must(pool->snapshot()).aliases.empty(), !offers);
  }
}

TEST(PluginDevice, MapsTwiceOnlyWhereItMapsPages) {
  snugfit_plugin table = remote_table();
  EXPECT_FALSE(must(open_plugin_device(table, {.pinned_host = true}))->info().maps_handles_twice);
  table.page_bytes = [](void*) { return 0UL; };
  EXPECT_FALSE(must(open_plugin_device(table))->info().maps_handles_twice);
}

enum class AliasFlaw { kMapClears, kMapsOtherMemory, kFirstAddressOwnsIt, kLastAddressOwnsIt };

/// What the conformance checks find in the remote plug-in once it has that flaw.
std::string failures_with(AliasFlaw given) {
  static AliasFlaw flaw;
  static std::map<uint64_t, std::vector<void*>> addresses;  // By handle, oldest first.
  static std::map<void*, uint64_t> substitutes;
  static const snugfit_plugin sound = remote_table();
  flaw = given;
  snugfit_plugin table = sound;
  table.map = [](void* device, void* at, uint64_t handle, size_t bytes) {
    addresses[handle].push_back(at);
    if (flaw == AliasFlaw::kMapsOtherMemory && addresses[handle].size() > 1) {
      sound.create_handle(device, bytes, &handle);
      substitutes[at] = handle;
    }
    const snugfit_status status = sound.map(device, at, handle, bytes);
    return flaw == AliasFlaw::kMapClears ? sound.fill(device, at, 0, 8, nullptr) : status;
  };
  table.unmap = [](void* device, void* at, uint64_t handle, size_t bytes) {
    if ((flaw == AliasFlaw::kFirstAddressOwnsIt && at == addresses[handle].front()) ||
        (flaw == AliasFlaw::kLastAddressOwnsIt && at == addresses[handle].back())) {
      sound.fill(device, at, 0, 8, nullptr);
    }
    std::erase(addresses[handle], at);
    const auto substitute = substitutes.extract(at);
    if (!substitute) return sound.unmap(device, at, handle, bytes);
    sound.unmap(device, at, substitute.mapped(), bytes);
    return sound.release_handle(device, substitute.mapped(), bytes);
  };
  return conformance::failures(conformance::check_device(*must(open_plugin_device(table))));
}

TEST(PluginDevice, IsHeldToItsClaimToMapTwice) {
  const std::pair<AliasFlaw, const char*> cases[] = {
      {AliasFlaw::kMapClears, "same bytes: after the handles were mapped again"},
      {AliasFlaw::kMapsOtherMemory, "same bytes: at the second addresses"},
      {AliasFlaw::kFirstAddressOwnsIt, "after the older address was unmapped"},
      {AliasFlaw::kLastAddressOwnsIt, "after the newer address was unmapped"}};
  for (const auto& [flaw, symptom] : cases) {
    const std::string found = failures_with(flaw);
    EXPECT_NE(found.find(symptom), found.npos) << symptom << ", but found: " << found;
  }
}

TEST(PluginDevice, OpensEachOrdinalOnceAndSharesItsStreamsWithPinnedMemory) {
  {
    const auto device = must(open_device(kRemote + ":1"));
    const auto pinned = must(open_allocator("device=" + kRemote + ":1:pinned")).top;
    EXPECT_EQ(remote::open_devices(), 1);
    EXPECT_EQ(device->info().name, "remote:1");
    EXPECT_EQ(pinned->memory_type(), MemoryType::kPinnedHost);

    const Stream stream = must(Stream::create(device));
    auto* staging = static_cast<char*>(must(pinned->allocate(100, {.stream = stream})));
    const auto resume = remote::stall(stream.native());
    must(pinned->deallocate(staging, stream));
    EXPECT_NE(must(pinned->allocate(100)), staging);
    resume();
  }
  EXPECT_EQ(remote::open_devices(), 0);
  EXPECT_TRUE(fails_with(open_plugin_device(kRemote, {.ordinal = 2}), kNotFound, "two chips"));
  EXPECT_TRUE(fails_with(open_plugin_device(ACME, {.ordinal = 1}), kNotFound, "no device 1"));
  EXPECT_TRUE(fails_with(open_plugin_device(ACME, {.pinned_host = true}), kUnsupported, "pinned"));
}

TEST(PluginDevice, IsCalledAfterForkOnlyIfItAllowsThat) {
  const auto fragile = must(open_plugin_device(odd("older")));
  const auto sturdy = must(open_plugin_device(ACME));
  EXPECT_TRUE(holds_in_child(
      [&] { return fails_with(fragile->allocate(1), kForked, "fork") && sturdy->allocate(1); }));
}

TEST(PluginDevice, IsNotCalledAfterTheStaticsThatItMadeLateHaveGone) {
  const auto exit_with_a_static_pool = [] {
    static snugfit_plugin table = remote_table();
    static bool gone = false;
    table.page_bytes = [](void*) { return 0UL; };
    table.deallocate = [](auto...) -> snugfit_status { _exit(gone ? 1 : 2); };
    static const auto pool = must(open_allocator("", must(open_plugin_device(table)))).top;
    must(pool->allocate(1));
    std::atexit([] { gone = true; });  // As for a static that allocate() made on first use.
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_a_static_pool(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace snugfit::test
