// Every allocator outlasts a fork under load, and may be a static object when the process exits.
#include <atomic>
#include <cstdlib>
#include <thread>

#include "conformance/allocator/subject.hpp"
#include "support/child_process.hpp"

namespace snugfit::test {
namespace {

std::optional<Stream> stream_if_any(const Subject& subject) {
  if (!subject.device()->info().has_streams) return std::nullopt;
  return must(Stream::create(subject.device()));
}

StreamRef named(const std::optional<Stream>& stream) {
  return stream ? StreamRef(*stream) : StreamRef();
}

/// The child goes on, or is told why it cannot.
bool carries_on_in_child(std::shared_ptr<Allocator>& allocator, void* inherited) {
  const bool survives = allocator->device()->info().survives_fork;
  const Status freed = allocator->deallocate(inherited);
  const Result<void*> block = allocator->allocate(64 * kKiB);
  if (survives) {
    must(freed);
    must(allocator->deallocate(must(block)));
    must(allocator->trim({.wait = true}));
    must(allocator->check_invariants());
  }
  allocator.reset();
  return survives || fails_with(block, ErrorCode::kForked, "fork");
}

void fork_under_load(const Subject& subject) {
  auto allocator = subject.make();
  void* const inherited = must(allocator->allocate(kKiB));
  subject.fill(inherited, 7, kKiB);
  std::atomic<std::size_t> rounds{0};
  const auto churn = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const std::size_t round = rounds++;
      const std::optional<Stream> stream = stream_if_any(subject);
      void* const block = must(allocator->allocate(kKiB << round % 8, {.stream = named(stream)}));
      must(allocator->deallocate(block, named(stream)));
      if (round % 4 == 0) must(allocator->trim({.wait = true}));
    }
  };
  const std::jthread busy(churn);
  for (int child = 0; child < 4; ++child) {
    for (const std::size_t seen = rounds; rounds < seen + 2;) std::this_thread::yield();
    ASSERT_TRUE(holds_in_child([&] { return carries_on_in_child(allocator, inherited); }));
  }
  EXPECT_TRUE(subject.holds(inherited, 7, kKiB));
}

void static_at_exit(const Subject& subject) {
  static std::shared_ptr<Allocator> allocator;
  static std::optional<Stream> stream;
  // A fresh process, as a forked one could not use most drivers.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_work_queued = [&] {
    allocator = subject.make("idle_time=1ms,trace=off");
    stream = stream_if_any(subject);
    void* const live = must(allocator->allocate(kMiB, {.stream = named(stream)}));
    void* const freed = must(allocator->allocate(kMiB, {.stream = named(stream)}));
    for (void* const block : {live, freed}) subject.fill(block, 1, kMiB, named(stream));
    must(allocator->deallocate(freed, named(stream)));
    std::exit(0);
  };
  EXPECT_EXIT(exit_with_work_queued(), testing::ExitedWithCode(0), "");
}

}  // namespace

std::vector<Check> process_checks() {
  return {{"AChildForkedUnderLoadGoesOnOrIsToldWhyNot", fork_under_load},
          {"MayBeStaticAtExitWithLiveBlocksAndQueuedWork", static_at_exit}};
}

}  // namespace snugfit::test
