// No allocator reuses or gives back memory under queued work.
#include <chrono>
#include <thread>

#include "conformance/allocator/subject.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kSample = 4 * kKiB;

/// Holds a stream back for a moment: not until told, as the allocator may rightly wait for it.
class BriefStall {
 public:
  BriefStall(const Subject& subject, const Stream& stream)
      : timer_([resume = subject.stall(stream)] {
          std::this_thread::sleep_for(std::chrono::milliseconds(15));
          resume();
        }) {}
  ~BriefStall() { timer_.join(); }

 private:
  std::thread timer_;
};

/// A large block of ones, which a stalled reader has yet to copy from.
struct LateRead {
  explicit LateRead(const Subject& given) : subject(given) {}

  void start(const StreamRef& owner) {
    block = must(allocator->allocate(kLargeBlock, {.stream = owner}));
    subject.fill(block, 1, kSample, owner);
    must(writer.synchronize());
    must(reader->synchronize());
    stall.emplace(subject, *reader);
    subject.copy(sample, block, kSample, *reader);
  }

  /// Takes the freed memory for other bytes, and checks that the reader never saw them.
  void overwrite_and_check(const StreamRef& stream) {
    void* const next = must(allocator->allocate(kLargeBlock, {.stream = stream}));
    subject.fill(next, 2, kLargeBlock, stream);
    must(writer.synchronize());
    check();
    must(allocator->deallocate(next, stream));
  }

  void check() {
    if (reader) must(reader->synchronize());
    EXPECT_TRUE(subject.holds(sample, 1, kSample));
    must(allocator->check_invariants());
  }

  const Subject& subject;
  std::shared_ptr<Allocator> allocator = subject.make();
  Stream writer = must(Stream::create(subject.device()));
  std::optional<Stream> reader = must(Stream::create(subject.device()));
  void* sample = must(allocator->allocate(kSample));
  void* block = nullptr;
  std::optional<BriefStall> stall;
};

void free_on_stream(const Subject& subject) {
  LateRead read(subject);
  read.start({});
  must(read.allocator->deallocate(read.block, *read.reader));
  read.overwrite_and_check(read.writer);
}

void free_on_bare_handle(const Subject& subject) {
  LateRead read(subject);
  const StreamRef bare = StreamRef::bare(read.reader->native());
  read.start(bare);
  must(read.allocator->deallocate(read.block, bare));
  read.overwrite_and_check(StreamRef::bare(read.writer.native()));
}

void remembers_its_stream(const Subject& subject) {
  LateRead read(subject);
  read.start(*read.reader);
  must(read.allocator->deallocate(read.block));
  read.overwrite_and_check({});
}

template <bool kBare>
void declared_use(const Subject& subject) {
  LateRead read(subject);
  read.start(read.writer);
  must(read.allocator->record_use(
      read.block, kBare ? StreamRef::bare(read.reader->native()) : StreamRef(*read.reader)));
  must(read.allocator->deallocate(read.block, read.writer));
  EXPECT_FALSE(read.allocator->record_use(read.block, read.writer));
  read.overwrite_and_check(read.writer);
}

void outlives_its_stream(const Subject& subject) {
  LateRead read(subject);
  read.start(*read.reader);
  read.reader.reset();
  must(read.allocator->deallocate(read.block));
  read.overwrite_and_check(read.writer);
}

void trim_under_work(const Subject& subject) {
  LateRead read(subject);
  read.start(*read.reader);
  must(read.allocator->deallocate(read.block, *read.reader));
  must(read.allocator->trim());
  must(read.allocator->trim({.wait = true}));
  EXPECT_LT(read.allocator->stats().held_bytes, kLargeBlock);
  read.check();
}

void destroyed_under_work(const Subject& subject) {
  const auto keeper = subject.make("trace=off");
  LateRead read(subject);
  read.sample = must(keeper->allocate(kSample));
  read.start(*read.reader);
  must(read.allocator->deallocate(read.block, *read.reader));
  read.allocator = keeper;
  read.overwrite_and_check(read.writer);
}

void threads_on_streams(const Subject& subject) {
  const auto allocator = subject.make();
  const auto work = [&](std::uint8_t value) {
    const Stream stream = must(Stream::create(subject.device()));
    void* const result = must(allocator->allocate(kSample, {.stream = stream}));
    for (std::size_t round = 1; round <= 20; ++round) {
      const std::size_t bytes = round * 32 * kKiB;
      void* const block = must(allocator->allocate(bytes, {.stream = stream}));
      subject.fill(block, value, bytes, stream);
      subject.copy(result, block, kSample, stream);
      must(allocator->deallocate(block, stream));
      if (round % 5 != 0) continue;
      must(stream.synchronize());
      EXPECT_TRUE(subject.holds(result, value, kSample));
    }
    must(allocator->deallocate(result, stream));
  };
  std::thread other([&] { EXPECT_NO_THROW(work(1)); });
  EXPECT_NO_THROW(work(2));
  other.join();
  must(allocator->trim({.wait = true}));
  EXPECT_EQ(allocator->stats().held_bytes, 0U);
}

}  // namespace

std::vector<Check> stream_checks() {
  return {{"AFreeWaitsForTheNamedStream", free_on_stream},
          {"AFreeWaitsForABareHandle", free_on_bare_handle},
          {"AFreeWaitsForTheAllocatingStream", remembers_its_stream},
          {"AFreeWaitsForDeclaredUse", declared_use<false>},
          {"AFreeWaitsForDeclaredUseOnABareHandle", declared_use<true>},
          {"ABlockMayOutliveItsStream", outlives_its_stream},
          {"TrimLeavesMemoryUnderQueuedWork", trim_under_work},
          {"DestructionWaitsForQueuedWork", destroyed_under_work},
          {"ThreadsOnTheirOwnStreamsKeepTheirBytes", threads_on_streams}};
}

}  // namespace snugfit::test
