#include <unistd.h>

#include <cstdio>
#include <cstring>

#include "conformance/allocator/subject.hpp"

namespace snugfit::test {
namespace {

struct Kind {
  const char* name;
  const char* options;
  bool records = false;
};

constexpr Kind kKinds[] = {
    {"Pool", "allocator=pool"},
    {"RegionPool", "allocator=pool,mode=regions"},
    {"Direct", "allocator=direct"},
    {"GuardedPool", "allocator=pool,guard=on"},
    {"GuardedDirect", "allocator=direct,guard=on"},
    {"RecordedPool", "allocator=pool", true},
};

class ConformanceTest : public testing::Test {
 public:
  ConformanceTest(ConformanceDevice target, Kind kind, Check check, bool needs_streams)
      : target_(std::move(target)), kind_(kind), check_(check), needs_streams_(needs_streams) {}

  void TestBody() override {
    Config config = must(parse_config(kind_.options));
    config.guard_options.on_finding = [](const GuardFinding& finding) {
      EXPECT_EQ(finding.fault, GuardFault::kLeak) << finding.message;
    };
    if (kind_.records) config.trace = trace_;
    const Subject subject(target_, config);
    if (needs_streams_ && !subject.device()->info().has_streams) {
      EXPECT_TRUE(fails_with(Stream::create(subject.device()), ErrorCode::kUnsupported));
      return;
    }
    check_.run(subject);
    EXPECT_EQ(subject.budget().used_bytes(), 0U) << "a destroyed allocator kept memory";
    if (target_.verify) target_.verify(*subject.device());
  }

  void TearDown() override { std::remove(trace_.c_str()); }

 private:
  ConformanceDevice target_;
  Kind kind_;
  Check check_;
  bool needs_streams_;
  std::string trace_ =
      testing::TempDir() + "snugfit-conformance-" + std::to_string(getpid()) + ".csv";
};

std::optional<NativeStream> native_or_none(const StreamRef& stream) {
  return stream.is_none() ? std::nullopt : std::optional(stream.native());
}

void expect_done_if_supported(const Status& status) {
  EXPECT_TRUE(status || status.error().code() == ErrorCode::kUnsupported)
      << status.error().message();
}

}  // namespace

Subject::Subject(const ConformanceDevice& target, Config config)
    : target_(target), device_(target.open()), config_(std::move(config)) {
  config_.pool.limit.budget = std::make_shared<Budget>(kConformanceLimit);
}

std::shared_ptr<Allocator> Subject::make(std::string_view more_options) const {
  return must(make_allocator(must(parse_config(more_options, config_)), device_)).top;
}

void Subject::fill(void* to, std::uint8_t value, std::size_t bytes, const StreamRef& stream) const {
  if (!device_->info().has_copies && device_->info().host_accessible) {
    std::memset(to, value, bytes);
  } else {
    expect_done_if_supported(device_->fill(to, value, bytes, native_or_none(stream)));
  }
}

void Subject::copy(void* to, const void* from, std::size_t bytes, const StreamRef& stream) const {
  if (target_.queue_copy && !stream.is_none()) {
    target_.queue_copy(*device_, to, from, bytes, stream.native());
  } else if (!device_->info().has_copies && device_->info().host_accessible) {
    std::memcpy(to, from, bytes);
  } else {
    expect_done_if_supported(
        device_->copy(to, from, bytes, CopyKind::kDeviceToDevice, native_or_none(stream)));
  }
}

bool Subject::holds(const void* block, std::uint8_t value, std::size_t bytes) const {
  const std::string expected(bytes, static_cast<char>(value));
  if (!device_->info().has_copies) {
    return !device_->info().host_accessible || std::memcmp(block, expected.data(), bytes) == 0;
  }
  std::string found(bytes, static_cast<char>(~value));
  must(device_->copy(found.data(), block, bytes, CopyKind::kDeviceToHost, std::nullopt));
  return found == expected;
}

std::function<void()> Subject::stall(const Stream& stream) const {
  if (target_.stall) return target_.stall(*device_, stream.native());
  return [] {};
}

bool register_allocator_conformance(const ConformanceDevice& device) {
  for (const Kind& kind : kKinds) {
    const auto add = [&](const std::vector<Check>& checks, bool needs_streams) {
      for (const Check& check : checks) {
        testing::RegisterTest((device.name + kind.name).c_str(), check.name, nullptr, nullptr,
                              __FILE__, __LINE__, [=]() -> testing::Test* {
                                return new ConformanceTest(device, kind, check, needs_streams);
                              });
      }
    };
    add(block_checks(), false);
    add(limit_checks(), false);
    add(process_checks(), false);
    add(stream_checks(), true);
  }
  return true;
}

}  // namespace snugfit::test
