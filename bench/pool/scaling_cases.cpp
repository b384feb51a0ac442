// Each case fills a pool with many of one thing, then works among them. A pool that scans them for
// each request or free takes a hundred times as long for ten times as many.
#include <array>
#include <random>
#include <utility>

#include "pool/late_work.hpp"
#include "pool/scaling.hpp"

namespace snugfit::bench {
namespace {

constexpr std::size_t kSmallBytes = 4 * kKiB;
constexpr std::size_t kBigBytes = 4 * kMiB;
/// A turn of the squeeze makes about a hundred calls.
constexpr std::size_t kThingsPerTurn = 100;

/// Frees every second block, then asks for blocks that fit no hole.
void work_among_holes(Trial& trial, std::size_t count, std::size_t bytes) {
  std::vector<void*> blocks(2 * count);
  trial.phase("fill_ms", blocks.size(),
              [&](std::size_t at) { blocks[at] = trial.allocate(bytes); });
  trial.phase("punch_ms", count, [&](std::size_t at) { trial.free(blocks[2 * at]); });
  trial.phase("larger_ms", count / 2, [&](std::size_t) { trial.allocate(2 * bytes); });
  trial.squeeze(count / kThingsPerTurn);
  trial.phase("trim_ms", 1, [&](std::size_t) { check(trial.pool().trim()); });
}

/// These holes free no page, so the larger blocks need memory of their own.
void small_holes(Trial& trial, std::size_t count) {
  trial.open(3 * count * kSmallBytes);
  work_among_holes(trial, count, kSmallBytes);
}

/// At the limit, the larger blocks can only have the holes' pages.
void big_holes(Trial& trial, std::size_t count) {
  trial.open(2 * count * kBigBytes);
  work_among_holes(trial, count, kBigBytes);
}

/// Every gap is large enough for the next block, and has no address that suits it.
void gaps(Trial& trial, std::size_t count) {
  constexpr std::size_t kAlignment = 64 * kKiB;
  trial.open(count * kAlignment);
  std::vector<void*> blocks(count);
  trial.phase("fill_ms", count, [&](std::size_t at) {
    blocks[at] = trial.allocate(kSmallBytes, {.alignment = kAlignment});
  });
  trial.squeeze(count / kThingsPerTurn);
  trial.phase("free_ms", count, [&](std::size_t at) { trial.free(blocks[at]); });
}

/// The reader is stalled. At the limit, further requests must wait for it.
void pending_frees(Trial& trial, std::size_t count) {
  constexpr std::size_t kBytes = 256 * kKiB;
  trial.open(count * kBytes);
  const Stream writer = trial.create_stream();
  const Stream reader = trial.create_stream();
  const auto free_under_work = [&](std::size_t) {
    void* const block = trial.allocate(kBytes, {.stream = trial.name(writer)});
    if (block == nullptr) return;
    check(trial.device().queue_work(reader.native()));
    check(trial.pool().record_use(block, trial.name(reader)));
    trial.free(block, trial.name(writer));
  };
  trial.phase("fill_ms", count, free_under_work);
  trial.squeeze(count / kThingsPerTurn);
  trial.phase("more_ms", count, free_under_work);
  trial.device().complete_all();
  trial.phase("reuse_ms", count,
              [&](std::size_t) { trial.allocate(kBytes, {.stream = trial.name(writer)}); });
}

/// Pairs of streams swap the sizes of their blocks, so each wants what the other has just freed.
void streams(Trial& trial, std::size_t count) {
  constexpr std::array kSizes = {kSmallBytes, 64 * kKiB, 2 * kMiB, kBigBytes, 2 * kBigBytes};
  constexpr std::size_t kMeanBytesWithSlack = 3 * kMiB;
  constexpr std::size_t kSwapsPerStream = 2;
  constexpr std::size_t kLag = 16;
  struct Owner {
    Stream stream;
    std::size_t bytes;
    void* block = nullptr;
  };
  trial.open(count * kMeanBytesWithSlack);
  std::vector<Owner> owners;
  LateWork work(trial.device(), kLag);
  const auto take = [&](Owner& owner) {
    owner.block = trial.allocate(owner.bytes, {.stream = trial.name(owner.stream)});
  };
  const auto give_back = [&](Owner& owner) {
    work.queue(owner.stream.native());
    trial.free(std::exchange(owner.block, nullptr), trial.name(owner.stream));
  };
  trial.phase("fill_ms", count, [&](std::size_t at) {
    owners.push_back({trial.create_stream(), kSizes[at % kSizes.size()]});
    take(owners.back());
  });
  std::mt19937_64 random;
  trial.phase("churn_ms", kSwapsPerStream * count, [&](std::size_t) {
    Owner& first = owners[random() % count];
    Owner& second = owners[random() % count];
    if (&first == &second) return;
    give_back(first);
    give_back(second);
    std::swap(first.bytes, second.bytes);
    take(first);
    take(second);
    work.end_step();
  });
  trial.squeeze(count / kThingsPerTurn);
  trial.phase("drop_ms", count, [&](std::size_t) {
    give_back(owners.back());
    owners.pop_back();
    work.end_step();
  });
}

void groups(Trial& trial, std::size_t count) {
  trial.open(count * kBigBytes);
  std::vector<Group> made(count);
  std::vector<void*> blocks(count);
  trial.phase("fill_ms", count, [&](std::size_t at) {
    made[at] = check(trial.pool().create_group());
    blocks[at] = trial.allocate(kBigBytes, {.group = made[at]});
  });
  trial.squeeze(count / kThingsPerTurn);
  trial.phase("sleep_wake_ms", count, [&](std::size_t at) {
    check(trial.pool().sleep(made[at], SleepMode::kDiscardContents));
    check(trial.pool().wake(made[at]));
  });
  trial.phase("release_ms", count, [&](std::size_t at) {
    trial.free(blocks[at]);
    check(trial.pool().release_group(made[at]));
  });
}

void tags(Trial& trial, std::size_t count) {
  // A process's first names are of a cheaper kind, which would favour the smaller count.
  for (std::uint32_t id = 0; id < detail::kLastPermanentTag; ++id) {
    const Tag permanent("permanent " + std::to_string(id));
  }
  trial.open(count * kSmallBytes);
  std::vector<void*> blocks(count);
  trial.phase("fill_ms", count, [&](std::size_t at) {
    blocks[at] = trial.allocate(kSmallBytes, {.tag = Tag(std::to_string(at))});
  });
  trial.squeeze(count / kThingsPerTurn);
  trial.phase("free_ms", count, [&](std::size_t at) { trial.free(blocks[at]); });
}

}  // namespace

const std::map<std::string, ScalingCase>& scaling_cases() {
  static const std::map<std::string, ScalingCase> cases = {{"small-holes", small_holes},
                                                           {"big-holes", big_holes},
                                                           {"gaps", gaps},
                                                           {"pending-frees", pending_frees},
                                                           {"streams", streams},
                                                           {"groups", groups},
                                                           {"tags", tags}};
  return cases;
}

}  // namespace snugfit::bench
