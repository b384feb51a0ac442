#include "snugfit/config.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "core/status.hpp"
#include "support/devices.hpp"
#include "support/forwarding_device.hpp"

namespace snugfit::test {
namespace {

using namespace std::chrono_literals;

class ConfigTest : public testing::Test {
 protected:
  void SetUp() override { unsetenv("SNUGFIT_CONF"); }
  void TearDown() override { unsetenv("SNUGFIT_CONF"); }
};

TEST_F(ConfigTest, ReadsEveryOption) {
  const Config config = must(parse_config(
      "device=cuda:1:pinned,allocator=direct,limit=12.5%,name=kv,retry_time=1.5s,mode=regions,"
      "preallocate=on,smallest_handle=4M,largest_handle=8 mb,idle_threshold=1GiB,idle_time=2min,"
      "captures=announced,guard=on,red_zone=4k,quarantine=0,trace=run.csv"));
  EXPECT_EQ(config.device, "cuda:1:pinned");
  EXPECT_EQ(config.allocator, AllocatorKind::kDirect);
  EXPECT_EQ(config.pool.limit.fraction, 0.125);
  EXPECT_EQ(config.pool.name, "kv");
  EXPECT_EQ(config.pool.retry_time.count(), 1500);
  EXPECT_EQ(config.pool.mode, PoolMode::kRegions);
  EXPECT_TRUE(config.pool.preallocate);
  EXPECT_EQ(config.pool.smallest_handle_bytes, 4 * kMiB);
  EXPECT_EQ(config.pool.largest_handle_bytes, 8 * kMiB);
  EXPECT_EQ(config.pool.release.idle_threshold_bytes, kGiB);
  EXPECT_TRUE(config.pool.release.idle_time == 2min);
  EXPECT_EQ(config.pool.captures, Captures::kAnnounced);
  EXPECT_TRUE(config.guard);
  EXPECT_EQ(config.guard_options.red_zone_bytes, 4 * kKiB);
  EXPECT_EQ(config.guard_options.quarantine_bytes, 0U);
  EXPECT_EQ(config.trace, "run.csv");

  const Config undone = must(parse_config(
      "limit=auto,largest_handle=auto,idle_threshold=off,idle_time=off,guard=0,trace=off", config));
  EXPECT_EQ(undone.pool.limit.fraction, 0);
  EXPECT_EQ(undone.pool.largest_handle_bytes, 0U);
  EXPECT_FALSE(undone.pool.release.idle_threshold_bytes || undone.pool.release.idle_time);
  EXPECT_FALSE(undone.guard);
  EXPECT_EQ(undone.trace, "");
  EXPECT_EQ(undone.pool.name, "kv");
}

TEST_F(ConfigTest, ReadsOptionsAsPeopleTypeThem) {
  for (const char* const text : {"limit=8GiB", " Limit = 8 gb ,", ",limit=8G\r\n",
                                 "limit=\"8192 MB\"", "limit=50 %,limit=8g"}) {
    const Limit limit = must(parse_config(text)).pool.limit;
    EXPECT_TRUE(limit.bytes == 8 * kGiB && limit.fraction == 0) << text;
  }
  const Config config =
      must(parse_config("trace = \"My Runs/a,b=c.csv\" , Retry-Time=0,guard=TRUE"));
  EXPECT_EQ(config.trace, "My Runs/a,b=c.csv");
  EXPECT_EQ(config.pool.retry_time.count(), 0);
  EXPECT_TRUE(config.guard);
  EXPECT_EQ(must(parse_config("trace=False", config)).trace, "");
}

TEST_F(ConfigTest, NamesWhatIsWrongWithAnOption) {
  const std::pair<std::string, const char*> cases[] = {
      {"limt=1G", "unknown option 'limt'; did you mean 'limit'?"},
      {"gaurd=on", "did you mean 'guard'?"},
      {"memory_limit=1G", "did you mean 'limit'?"},
      {"colour=red", "choose from device, allocator, limit"},
      {"=1", "unknown option ''"},
      {"\x1b[2J=1", "'\\x1b[2J'"},
      {std::string(1000000, 'x'), "xxx...'"},
      {"guard", "'guard' needs a value"},
      {"limit=", "'limit' needs a value"},
      {"limit:1G", "key=value"},
      {"allocator=driect", "did you mean 'direct'?"},
      {"mode=vmm", "choose from auto, pages, regions"},
      {"guard=maybe", "option guard: 'maybe' is neither on nor off"},
      {"limit=0", "would allow nothing"},
      {"limit=-1G", "is not a size"},
      {"limit=0.8", "like 80%"},
      {"limit=1.0", "like 80%"},
      {"trace=on", "names no file"},
      {"limit=1G;guard=on", "is not a size"},
      {"limit=101%", "percentage"},
      {"limit=0%", "percentage"},
      {"limit=nan%", "percentage"},
      {"retry_time=5", "is not a time"},
      {"idle_time=99999999999999999999s", "longer than a day"},
      {"trace=\"a", "closing quote"},
      {"trace=\"a\"b", "after its closing quote"},
      {std::string("trace=a\0b", 9), "NUL"},
  };
  for (const auto& bad : cases) {
    EXPECT_TRUE(fails_with(parse_config(bad.first), ErrorCode::kInvalidArgument, bad.second));
  }
  EXPECT_TRUE(fails_with(parse_config("limit=99999999999T"), ErrorCode::kSizeOverflow, "limit"));
}

TEST_F(ConfigTest, TheManualListsEveryOption) {
  std::string manual;
  std::getline(std::ifstream(SNUGFIT_SOURCE_DIR "/docs/options.md"), manual, '\0');
  std::string keys = parse_config("?=1").error().message();
  keys = keys.substr(keys.find("from ") + 5) + ", ";
  for (std::size_t end = 0; (end = keys.find(", ")) != keys.npos; keys.erase(0, end + 2)) {
    EXPECT_NE(manual.find("| `" + keys.substr(0, end) + "` |"), manual.npos) << keys;
  }
}

TEST_F(ConfigTest, TheEnvironmentOverridesAllButANamedDevice) {
  setenv("SNUGFIT_CONF", "device=simulated,limit=4MiB,allocator=direct", 1);
  const AllocatorStack stack = must(open_allocator("device=host,limit=50%,name=mine"));
  EXPECT_TRUE(stack.top == stack.direct && !stack.pool);
  EXPECT_EQ(stack.top->device()->info().name, "host");
  EXPECT_EQ(stack.top->stats().limit_bytes, 4 * kMiB);
  EXPECT_EQ(stack.top->name(), "mine");
  EXPECT_FALSE(must(open_allocator()).top->device()->info().host_accessible);
  EXPECT_TRUE(must(make_allocator({})).pool);

  setenv("SNUGFIT_CONF", "limt=1", 1);
  EXPECT_TRUE(fails_with(open_allocator(), ErrorCode::kInvalidArgument, "SNUGFIT_CONF: unknown"));
}

TEST_F(ConfigTest, TheEnvironmentMayLowerASharedBudgetButNeitherDropsNorRaisesIt) {
  const std::pair<const char*, std::size_t> cases[] = {
      {"limit=48MiB", 48 * kMiB},
      {"limit=1GiB", 64 * kMiB},
      {"limit=auto", 64 * kMiB},
      {"limit=0.05%,allocator=direct", 80 * kGiB / 2000}};
  for (const auto& [variable, limit] : cases) {
    setenv("SNUGFIT_CONF", variable, 1);
    const auto budget = std::make_shared<Budget>(64 * kMiB);
    const auto device = must(open_device("simulated"));
    const Config config = must(apply_environment({.pool = {.limit = {.budget = budget}}}));
    testing::internal::CaptureStderr();
    const AllocatorStack first = must(make_allocator(config, device));
    const AllocatorStack second = must(make_allocator(config, device));
    EXPECT_EQ(testing::internal::GetCapturedStderr().find("cannot raise") != std::string::npos,
              variable == std::string_view("limit=1GiB"));
    EXPECT_EQ(budget->limit_bytes(), limit) << variable;
    must(first.top->allocate(40 * kMiB));
    EXPECT_TRUE(fails_with(second.top->allocate(40 * kMiB), ErrorCode::kOutOfMemory)) << variable;
  }
}

TEST_F(ConfigTest, ALayerThatTheEnvironmentTookAwayThrowsAndNamesTheOption) {
  const auto expect_thrown = [](const char* option, const std::function<void()>& use) {
    setenv("SNUGFIT_CONF", option, 1);
    try {
      use();
      ADD_FAILURE() << option;
    } catch (const BadResultAccess& thrown) {
      EXPECT_TRUE(fails_with(Status(thrown.error()), ErrorCode::kUnsupported, option));
    }
  };
  expect_thrown("allocator=direct", [] {
    const auto pool = must(open_allocator("mode=pages")).pool;
    (void)pool->create_group();
  });
  expect_thrown("allocator=pool",
                [] { (*must(open_allocator("allocator=direct")).direct).stats(); });
  expect_thrown("guard=off", [] { (void)must(open_allocator("guard=on")).guard->check(); });
  expect_thrown("trace=off", [] { (void)must(open_allocator("trace=x.csv")).recorder->flush(); });
}

TEST_F(ConfigTest, StacksTheRecorderOnTheGuardOnThePool) {
  const std::string path = testing::TempDir() + "snugfit-stack-" + std::to_string(getpid());
  const detail::ScopeExit remove([&] { unlink(path.c_str()); });
  const AllocatorStack stack = must(open_allocator("guard=on,mode=regions,trace=" + path));
  EXPECT_TRUE(stack.top == stack.recorder && stack.recorder->inner() == stack.guard);
  EXPECT_EQ(stack.pool->mode(), PoolMode::kRegions);
  void* const block = must(stack.top->allocate(1000));
  EXPECT_EQ(stack.pool->stats().live_bytes, 1000 + 2 * GuardOptions().red_zone_bytes);
  must(stack.top->deallocate(block));
  EXPECT_TRUE(fails_with(open_allocator("guard=on,red_zone=2G"), ErrorCode::kInvalidArgument));
}

TEST_F(ConfigTest, HonoursADevicesWishForTheDirectAllocator) {
  const auto device = std::make_shared<ForwardingDevice>(
      must(open_device("simulated")), DeviceInfo{.name = "own pool", .prefers_direct = true});
  EXPECT_EQ(must(open_allocator("", device)).direct->name(), "direct");
  EXPECT_TRUE(must(open_allocator("allocator=pool", device)).pool);
}

TEST_F(ConfigTest, OpensDevicesByName) {
  EXPECT_EQ(must(open_device("host")), must(open_device(" HOST:0 ")));
  EXPECT_NE(must(open_device("simulated")), must(open_device("simulated")));
  const DeviceInfo info = must(open_device("simulated:3:pinned"))->info();
  EXPECT_TRUE(info.ordinal == 3 && info.memory_type == MemoryType::kPinnedHost);

  const std::pair<const char*, const char*> unknown[] = {
      {"cdua:0", "did you mean 'cuda'?"},
      {"", "choose from host, simulated"},
      {"cuda:first", "cuda[:ORDINAL]"},
      {"cuda:99999999999", "cuda[:ORDINAL]"},
      {"host:1", "no device 1"},
      {"host:unified", "no unified memory"},
      {"./no-such-plug-in.so:1", "no-such-plug-in.so"},
  };
  for (const auto& bad : unknown) {
    EXPECT_TRUE(fails_with(open_device(bad.first), ErrorCode::kNotFound, bad.second));
  }
}

TEST_F(ConfigTest, ListsEachBackEndWithItsDevicesOrTheReasonForNone) {
  std::string names;
  for (const DeviceStatus& status : must(list_devices())) {
    names += status.name + " ";
    const auto opened = open_device(status.name);
    ASSERT_EQ(opened.ok(), status.info.ok()) << status.name;
    EXPECT_STREQ(opened.error().message(), status.info.error().message());
  }
  EXPECT_TRUE(names.starts_with("host simulated cuda:0 ")) << names;
  EXPECT_NE(names.find("opencl:0 "), names.npos) << names;
}

}  // namespace
}  // namespace snugfit::test
