#include "snugfit/plugin.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>

#include "conformance/device_conformance.hpp"
#include "driver_suite/driver_suite.hpp"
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

const bool kExampleRegistered = register_driver_suite({
    .name = "ExamplePlugin",
    .open = [] { return must(open_plugin_device(ACME)); },
    .verify = [](Device& device) { EXPECT_EQ(must(device.free_bytes()), 4 * kGiB); },
});

const bool kRemoteRegistered = register_driver_suite({
    .name = "RemotePlugin",
    .open = [] { return must(open_plugin_device(kRemote)); },
    .stall = [](Device&, NativeStream stream) { return remote::stall(stream); },
    .verify = [](Device&) { EXPECT_EQ(remote::resources_in_use(), 0); },
});

std::string odd(const char* kind) { return PLUGINS + std::string(kind) + ".so"; }

std::string scratch_path() { return testing::TempDir() + "plugin" + std::to_string(getpid()); }

/// A copy of the remote plug-in's table, to be altered.
snugfit_plugin remote_table() { return *snugfit_get_plugin(); }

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
      {"streams but lacks release_event()", [](Table& table) { table.struct_size -= 4; }},
      {"returned 5000", [](Table& table) { table.page_bytes = [](void*) { return 5000UL; }; }},
  };
  for (const auto& [message, plant] : faults) {
    Table table = remote_table();
    plant(table);
    EXPECT_TRUE(fails_with(open_plugin_device(table), kMalformedInput, message)) << message;
  }
  EXPECT_EQ(remote::open_devices(), 0);
}

TEST(PluginLoading, OlderAndNewerStructsKeepWorking) {
  for (const char* kind : {"older", "newer_minor"}) {
    const auto allocator = must(open_allocator("device=" + odd(kind))).top;
    EXPECT_FALSE(allocator->device()->info().has_streams);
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

/// The checker's exit status, a colon, and its output.
std::string check(const std::string& arguments, const std::string& environment = "") {
  FILE* pipe = popen((environment + " '" CHECKER "' 2>&1 " + arguments).c_str(), "r");
  std::string output;
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
  const int status = pclose(pipe);
  return std::to_string(WEXITSTATUS(status)) + ":" + output;
}

testing::AssertionResult says(const std::string& result, char status, const char* text) {
  return testing::AssertionResult(result[0] == status && result.find(text) != result.npos)
         << result;
}

std::string quoted(const std::string& path) { return "'" + path + "'"; }

TEST(Checker, PassesSoundPlugins) {
  EXPECT_TRUE(says(check(quoted(ACME)), '0', " 0 failed"));
  EXPECT_TRUE(says(check("--device 1 " + quoted(kRemote)), '0', "remote:1:pinned"));
  EXPECT_TRUE(says(check(quoted(kRemote)), '0', "passed          a handle's addresses show"));
}

TEST(Checker, SaysWhatFailed) {
  EXPECT_TRUE(says(check(quoted(odd("misaligned"))), '1', "misaligned address"));
  EXPECT_TRUE(says(check(quoted(odd("overlapping"))), '1', "overlap"));
  EXPECT_TRUE(says(check(quoted(odd("crashing"))), '1', "it crashed"));
  std::ofstream(scratch_path()).close();
  EXPECT_TRUE(says(check("--timeout 1 " + quoted(odd("hanging")), "HANG_ONCE=" + scratch_path()),
                   '1', "it hung"));
  EXPECT_TRUE(says(check(quoted(odd("newer_major"))), '2', "upgrade snugfit"));
  EXPECT_TRUE(says(check("--device x a.so"), '2', "whole number"));
  EXPECT_TRUE(says(check(""), '2', "usage"));
}

}  // namespace
}  // namespace snugfit::test
