#include "conformance/whole_suite.hpp"

#include <glob.h>

#include "conformance/device/device_conformance.hpp"
#include "snugfit/config.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"
#include "support/random_programs/random_program.hpp"
#include "support/results.hpp"

namespace snugfit::test {
namespace {

// Sanitizers make each driver call many times slower, so their builds take a sample.
constexpr std::size_t kEvents = SANITIZED ? 1500 : SIZE_MAX;
constexpr std::size_t kEventsWithContents = SANITIZED ? 100 : 2000;

using Body = std::function<void(const std::shared_ptr<Device>&)>;

class DeviceTest : public testing::Test {
 public:
  DeviceTest(ConformanceDevice device, Body body)
      : device_(std::move(device)), body_(std::move(body)) {}

  void TestBody() override {
    const std::shared_ptr<Device> device = device_.open();
    body_(device);
    if (device_.verify) device_.verify(*device);
  }

 private:
  ConformanceDevice device_;
  Body body_;
};

void add(const ConformanceDevice& device, const std::string& name, const Body& body) {
  testing::RegisterTest(device.name.c_str(), name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                        [=]() -> testing::Test* { return new DeviceTest(device, body); });
}

std::shared_ptr<Allocator> make(const std::string& options, const std::shared_ptr<Device>& device) {
  return must(make_allocator(must(parse_config(options)), device)).top;
}

void run_random_programs(const std::string& kind, const std::shared_ptr<Device>& device) {
  std::uint64_t refusals = 0;
  std::uint64_t blocks_in_views = 0;
  for (std::uint64_t seed = 1; seed <= 4; ++seed) {
    const ProgramOutcome outcome = run_random_program(
        *make(kind + ",limit=8MiB", device), seed, {.operations = 500, .crowded = seed % 2 == 0});
    ASSERT_EQ(outcome.failure, "") << "seed " << seed;
    EXPECT_GT(outcome.allocations, 0U);
    refusals += outcome.refusals;
    blocks_in_views += outcome.blocks_in_views;
  }
  EXPECT_GT(refusals, 0U) << "the limit was never met";
  EXPECT_EQ(blocks_in_views > 0, kind == "allocator=pool" && device->info().maps_handles_twice);
}

void replay_scaled(const Trace& trace, Allocator& allocator) {
  constexpr double kPeakBytes = 8 * kMiB;
  ReplayOptions options{.verify = true,
                        .scale = kPeakBytes / static_cast<double>(trace.peak_live_bytes()),
                        .max_events = kEvents};
  const ReplayResult whole = must(replay(trace, allocator, options));
  EXPECT_TRUE(whole.completed);
  EXPECT_EQ(whole.events, std::min(kEvents, trace.events().size()));
  if (allocator.device()->info().has_copies) {
    options.verify_contents = true;
    options.max_events = kEventsWithContents;
    EXPECT_TRUE(must(replay(trace, allocator, options)).completed);
  }
  must(allocator.check_invariants());
  must(allocator.trim({.wait = true}));
  EXPECT_EQ(allocator.stats().held_bytes, 0U);
}

void replay_every_trace(const std::string& kind, const std::shared_ptr<Device>& device) {
  glob_t found{};
  ASSERT_EQ(glob(SNUGFIT_SOURCE_DIR "/traces/*.csv", 0, nullptr, &found), 0);
  const std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  for (const std::string& path : paths) {
    SCOPED_TRACE(path);
    replay_scaled(must(read_trace(path)), *make(kind + ",limit=32MiB", device));
  }
}

}  // namespace

bool register_whole_suite(const ConformanceDevice& device) {
  add(device, "KeepsTheDeviceContract", [](const std::shared_ptr<Device>& opened) {
    EXPECT_EQ(conformance::failures(conformance::check_device(*opened)), "");
  });
  for (const std::string name : {"pool", "direct"}) {
    const std::string kind = "allocator=" + name;
    add(device, "RandomPrograms_" + name,
        [kind](const std::shared_ptr<Device>& opened) { run_random_programs(kind, opened); });
    add(device, "Traces_" + name,
        [kind](const std::shared_ptr<Device>& opened) { replay_every_trace(kind, opened); });
  }
  return register_allocator_conformance(device);
}

}  // namespace snugfit::test
