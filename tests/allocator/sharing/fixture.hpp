// For tests with a second process, on the stand-in or on whichever driver the machine has.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <thread>

#include "allocator/sharing/orders.hpp"
#include "snugfit/config.hpp"
#include "snugfit/cuda_device.hpp"
#include "snugfit/sharing.hpp"
#include "support/cuda_stand_in/peer.hpp"
#include "support/results.hpp"

#ifdef STAND_IN_FOLDER
#include "device/cuda/fixture.hpp"
#endif

namespace snugfit::test {

inline constexpr std::size_t kLimit = 64 * kMiB;

/// For what the exporter's own thread does, which tells nobody.
template <typename Condition>
bool eventually(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

inline std::ptrdiff_t open_files() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

/// It must end well, unless the test kills it: the stand-in's violations show in its status.
class OtherProcess : public cuda_stand_in::Peer {
 public:
  explicit OtherProcess(std::vector<std::string> settings = {})
      : Peer(PEER_PROGRAM, on_the_same_driver(std::move(settings))) {}
  ~OtherProcess() {
    const int status = finish();
    EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) << status;
  }

  /// Gives the block's size.
  Result<std::size_t> import(std::string_view handle, std::string_view note = "") {
    const Result<Order> done = order(Order::Kind::kImport, 0, handle, note);
    if (!done) return done.error();
    return done->number;
  }
  void write(std::uint64_t seed) { must(order(Order::Kind::kWrite, seed)); }
  bool sees(std::uint64_t seed) { return must(order(Order::Kind::kCompare, seed)).number != 0; }
  void close() { must(order(Order::Kind::kClose)); }

  void open_pool(const std::string& options = "limit=64MiB") {
    must(order(Order::Kind::kOpenPool, 0, options));
  }
  /// The block has pattern 1.
  std::string export_new(std::size_t bytes) {
    return must(order(Order::Kind::kExport, bytes)).text.data();
  }
  void free() { must(order(Order::Kind::kFree)); }
  std::size_t held_after_a_trim() { return must(order(Order::Kind::kHeldBytes)).number; }
  void fork() { must(order(Order::Kind::kFork)); }

 private:
  static std::vector<std::string> on_the_same_driver(std::vector<std::string> settings) {
#ifdef STAND_IN_FOLDER
    std::string& path = settings.emplace_back("LD_LIBRARY_PATH=" STAND_IN_FOLDER);
    if (const char* inherited = std::getenv("LD_LIBRARY_PATH")) path.append(":").append(inherited);
#endif
    return settings;
  }

  Result<Order> order(Order::Kind kind, std::uint64_t number = 0, std::string_view text = "",
                      std::string_view note = "") {
    Order given{kind, number};
    text.copy(given.text.data(), given.text.size() - 1);
    note.copy(given.note.data(), given.note.size() - 1);
    const Order answer = ask(given);
    if (!answer.has_failed) return answer;
    return Error(static_cast<ErrorCode>(answer.number), std::string(answer.text.data()));
  }
};

#ifdef STAND_IN_FOLDER
class OnTheDriver : public CudaTest {
 protected:
  /// The exporter's thread may be the last to have an allocator.
  ~OnTheDriver() override {
    EXPECT_TRUE(eventually([this] { return device().use_count() == 1; }));
  }
};
#else
class OnTheDriver : public testing::Test {
 protected:
  static const std::shared_ptr<CudaDevice>& device() {
    // Making a real context takes most of a second, so one serves all the tests.
    static const std::shared_ptr<CudaDevice> only = must(CudaDevice::open());
    return only;
  }
};
#endif

class CudaSharing : public OnTheDriver {
 protected:
  AllocatorStack make(const std::string& options = "") {
    Config config = must(parse_config(options, {.pool = {.limit = {kLimit}}}));
    config.guard_options.on_finding = [](const GuardFinding& found) {
      EXPECT_EQ(found.fault, GuardFault::kLeak) << found.message;
    };
    return must(make_allocator(config, device()));
  }

  void write(void* block, std::size_t bytes, std::uint64_t seed) {
    write_pattern(*device(), block, bytes, seed);
  }
  bool sees(const void* block, std::size_t bytes, std::uint64_t seed) {
    return has_pattern(*device(), block, bytes, seed);
  }

  /// A new block of pattern 1, which the other process has imported.
  void* lend(const std::shared_ptr<Allocator>& from, OtherProcess& to, std::size_t bytes,
             const AllocationOptions& options = {}) {
    void* const block = must(from->allocate(bytes, options));
    write(block, bytes, 1);
    EXPECT_EQ(must(to.import(must(export_block(from, block)))), bytes);
    return block;
  }

  static std::size_t held_after_a_trim(Allocator& allocator) {
    must(allocator.trim({.wait = true}));
    return allocator.stats().held_bytes;
  }
};

class CudaSharingOnEachStack : public CudaSharing,
                               public testing::WithParamInterface<const char*> {};

}  // namespace snugfit::test
