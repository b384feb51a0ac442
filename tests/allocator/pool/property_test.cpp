#include "allocator/pool/pool_fixture.hpp"
#include "support/forwarding_device.hpp"
#include "support/random_programs/random_program.hpp"

namespace snugfit::test {
namespace {

using RandomPrograms = PoolTestInBothModes;
SNUGFIT_RUN_IN_BOTH_MODES(RandomPrograms);

TEST_P(RandomPrograms, HoldOnTheSimulatedDevice) {
  ProgramOutcome total;
  for (std::uint64_t seed = 0; seed < seed_count(16); ++seed) {
    const std::size_t limits[] = {16 * kMiB, 256 * kMiB, 1001 * kMiB + 1, 16 * kGiB};
    const std::size_t limit = limits[seed % 4];
    use_device({.page_bytes = seed % 6 == 5 ? 768 * kKiB : kPage,
                .has_default_stream = seed % 11 < 5,
                .block_alignment =
                    seed % 13 % 4 == 2 ? kMaxBlockAlignment >> seed % 3 * 2 : kMinAlignment});
    open({.limit = {limit},
          .mode = GetParam(),
          .preallocate = seed % 5 == 4,
          .views = seed % 9 % 2 == 0});
    const ProgramOutcome outcome =
        run_random_program(*pool, seed,
                           {.largest_block = limit / (seed % 3 == 0 ? 12 : 3),
                            .streams = seed % 7,
                            .device_failures = seed % 8 >= 4});
    ASSERT_EQ(outcome.failure, "") << "seed " << seed;
    close();
    total.refusals += outcome.refusals;
    total.causes.insert(outcome.causes.begin(), outcome.causes.end());
    total.advice_followed += outcome.advice_followed;
    total.blocks_in_views += outcome.blocks_in_views;
    total.growths_up_to_max_bytes += outcome.growths_up_to_max_bytes;
    total.growths_into_free_room += outcome.growths_into_free_room;
    total.shrinks += outcome.shrinks;
    total.sleeps += outcome.sleeps;
    total.announced_captures += outcome.announced_captures;
    total.unannounced_captures += outcome.unannounced_captures;
    total.injected_failures += outcome.injected_failures;
  }
  EXPECT_GT(total.refusals, 0U);
  EXPECT_GE(total.causes.size(), 4U);
  EXPECT_GT(total.advice_followed, 0U);
  EXPECT_GT(total.announced_captures, 0U);
  EXPECT_GT(total.unannounced_captures, 0U);
  EXPECT_GT(total.injected_failures, 0U);
  EXPECT_EQ(total.blocks_in_views > 0, GetParam() == PoolMode::kPages);
  EXPECT_GT(total.growths_into_free_room, 0U);
  EXPECT_GT(total.shrinks, 0U);
  EXPECT_EQ(total.growths_up_to_max_bytes > 0, GetParam() == PoolMode::kPages);
  EXPECT_EQ(total.sleeps > 0, GetParam() == PoolMode::kPages);
}

TEST_P(RandomPrograms, HoldForTheWholeDeviceUnderAnAutomaticLimit) {
  std::uint64_t refusals = 0;
  for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
    const std::size_t capacities[] = {256 * kMiB, 3 * kGiB, 40 * kGiB};
    const std::size_t capacity = capacities[seed % 3];
    use_device({.capacity_bytes = capacity, .has_default_stream = seed % 11 < 5});
    open({.mode = GetParam()});
    const ProgramOutcome outcome =
        run_random_program(*pool, seed,
                           {.largest_block = capacity / (seed % 2 == 0 ? 12 : 3),
                            .streams = seed % 5,
                            .device_failures = seed % 8 >= 4});
    ASSERT_EQ(outcome.failure, "") << "seed " << seed;
    close();
    refusals += outcome.refusals;
  }
  EXPECT_GT(refusals, 0U);
}

class CrowdedPrograms : public PoolTest {
 protected:
  /// The share of the blocks that lay in views.
  double run(bool views) {
    ProgramOutcome total;
    for (std::uint64_t seed = 0; seed < seed_count(12) && !HasFailure(); ++seed) {
      // Under the largest limit a handle is several pages.
      const std::size_t limits[] = {128 * kMiB, 1001 * kMiB + 1, 12 * kGiB};
      const std::size_t limit = limits[seed % 3];
      const bool few_addresses = seed % 5 < 2;  // So that views have to go.
      use_device({.page_bytes = seed % 7 == 5 ? 768 * kKiB : kPage,
                  .address_space_bytes = few_addresses ? 5 * limit : kMaxRequestBytes,
                  .has_default_stream = seed % 11 < 5});
      open({.limit = {limit},
            .mode = PoolMode::kPages,
            .preallocate = seed % 13 == 4,
            .views = views});
      const ProgramOutcome outcome =
          run_random_program(*pool, seed,
                             {.largest_block = limit / (seed % 4 * 2 + 2),
                              .crowded = true,
                              .few_addresses = few_addresses,
                              .streams = seed % 17 % 5,
                              .device_failures = seed % 8 >= 4});
      EXPECT_EQ(outcome.failure, "") << "seed " << seed;
      close();
      total.allocations += outcome.allocations;
      total.blocks_in_views += outcome.blocks_in_views;
      total.shrinks_in_views += outcome.shrinks_in_views;
    }
    EXPECT_EQ(total.shrinks_in_views > 0, views);
    return static_cast<double>(total.blocks_in_views) / static_cast<double>(total.allocations);
  }
};

TEST_F(CrowdedPrograms, HoldWithViewsAndOftenReachThem) { EXPECT_GT(run(true), 0.1); }

TEST_F(CrowdedPrograms, HoldWithoutViews) { EXPECT_EQ(run(false), 0); }

TEST_P(RandomPrograms, HoldOnTheHostWithContentsChecked) {
  const auto host = must(HostDevice::create({.page_bytes = 16 * kKiB}));
  std::uint64_t refusals = 0;
  std::uint64_t remaps = 0;
  // Whether a program moves pages depends on how far its streams' threads have got.
  const auto lacks_a_remap = [&] { return GetParam() == PoolMode::kPages && remaps == 0; };
  for (std::uint64_t seed = 0; seed < seed_count(lacks_a_remap() ? 64 : 4); ++seed) {
    const ProgramOutcome outcome =
        run_random_program(*make_pool(host, 4 * kMiB, GetParam()), seed, {.streams = seed % 4});
    ASSERT_EQ(outcome.failure, "") << "seed " << seed;
    refusals += outcome.refusals;
    remaps += outcome.remaps;
  }
  EXPECT_GT(refusals, 0U);
  EXPECT_EQ(remaps > 0, GetParam() == PoolMode::kPages);
  EXPECT_EQ(must(host->free_bytes()), host->info().total_bytes);
}

TEST_P(RandomPrograms, CanBeReadFromBytes) {
  std::vector<std::uint8_t> bytes(4000);
  SeededChoices source(1);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(source.below(256));
  ByteChoices choices(bytes);
  open(256 * kMiB);
  const ProgramOutcome outcome = run_random_program(*pool, choices);
  EXPECT_EQ(outcome.failure, "");
  EXPECT_GT(outcome.allocations, 50U);
}

enum class Flaw {
  kIgnoresAlignment,
  kIgnoresUses,
  kForgetsFreeStream,
  kScribbles,
  kMiscounts,
  kGivesUp,
  kMissesCaptures,
  kBlamesOthers,
  kOverstatesPins,
  kShrinksAtOnce,
};

/// A pool with one flaw, which a random program must find.
class FlawedPool final : public BfcAllocator {
 public:
  FlawedPool(const std::shared_ptr<Device>& device, Flaw flaw)
      : inner_(must(BfcAllocator::create(
            device, {.limit = {4 * kMiB},
                     .captures = flaw == Flaw::kMissesCaptures ? Captures::kAnnounced
                                                               : Captures::kDetected}))),
        flaw_(flaw) {}

  Status record_use(void* block, const StreamRef& stream) noexcept override {
    return flaw_ == Flaw::kIgnoresUses ? Status() : inner_->record_use(block, stream);
  }
  Stats stats() const noexcept override { return inner_->stats(); }
  Result<Snapshot> snapshot() const noexcept override {
    Result<Snapshot> snapshot = inner_->snapshot();
    if (flaw_ == Flaw::kMiscounts) snapshot->stats.peak_live_bytes = snapshot->stats.live_bytes;
    return snapshot;
  }
  const std::string& name() const noexcept override { return inner_->name(); }
  const std::shared_ptr<Device>& device() const noexcept override { return inner_->device(); }
  Result<BlockInfo> block_info(const void* block) const noexcept override {
    return inner_->block_info(block);
  }
  std::size_t available_bytes() const noexcept override { return 0; }
  void reset_peaks() noexcept override { inner_->reset_peaks(); }
  Status check_invariants() const noexcept override { return inner_->check_invariants(); }
  PoolMode mode() const noexcept override { return inner_->mode(); }
  const std::string& fallback_reason() const noexcept override { return inner_->fallback_reason(); }
  const std::shared_ptr<Budget>& budget() const noexcept override { return inner_->budget(); }
  Result<Group> create_group() noexcept override { return inner_->create_group(); }
  Status release_group(Group group, const StreamRef& last) noexcept override {
    return inner_->release_group(group, last);
  }
  Status sleep(Group group, SleepMode mode) noexcept override { return inner_->sleep(group, mode); }
  Status check_sleep(Group group) noexcept override { return inner_->check_sleep(group); }
  Status wake(Group group) noexcept override { return inner_->wake(group); }
  Result<bool> is_asleep(Group group) const noexcept override { return inner_->is_asleep(group); }
  Status begin_capture(Group graph, const StreamRef& stream) noexcept override {
    return inner_->begin_capture(graph, stream);
  }
  Status end_capture(Group graph) noexcept override { return inner_->end_capture(graph); }
  Status keep_in_place(Group group, bool kept) noexcept override {
    return inner_->keep_in_place(group, kept);
  }

 private:
  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& asked) noexcept override {
    AllocationOptions options = asked;
    if (flaw_ == Flaw::kIgnoresAlignment && asked.alignment > kKiB) options.alignment = 1;
    const bool may_give_up = asked.allow_host_wait && !asked.optional && asked.tag != Tag();
    if (flaw_ == Flaw::kGivesUp && may_give_up && bytes < kGiB &&
        inner_->stats().live_bytes > 2 * kMiB)
      bytes += kGiB;
    const Result<void*> block = inner_->allocate(bytes, options);
    if (block || block.error().report() == nullptr) return block;
    OutOfMemoryReport report = *block.error().report();
    if (flaw_ == Flaw::kBlamesOthers && report.cause != OutOfMemoryCause::kTooMuchLiveData)
      report.cause = OutOfMemoryCause::kOutsideMemory;
    if (flaw_ == Flaw::kOverstatesPins)
      report.pinned_bytes =
          report.held_bytes - report.live_bytes - report.padding_bytes - report.graph_bytes;
    return Error(report);
  }
  Status do_deallocate(void* block, const StreamRef& stream) noexcept override {
    return inner_->deallocate(block, flaw_ == Flaw::kForgetsFreeStream ? StreamRef() : stream);
  }
  Status do_resize(void* block, std::size_t bytes, const ResizeOptions& options) noexcept override {
    const bool shrinks = bytes < must(inner_->block_info(block)).requested_bytes;
    return inner_->resize(block, bytes,
                          flaw_ == Flaw::kShrinksAtOnce && shrinks ? ResizeOptions() : options);
  }
  Result<void*> do_reallocate(void* block, std::size_t bytes,
                              std::size_t alignment) noexcept override {
    return inner_->reallocate(block, bytes, alignment);
  }
  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override {
    const Snapshot snapshot = must(inner_->snapshot());
    for (const BlockInfo& block : snapshot.blocks) {
      if (flaw_ == Flaw::kScribbles && block.requested_bytes > 0 && block.group == Group{}) {
        must(device()->fill(block.address, 0, 1, std::nullopt));
      }
    }
    return inner_->trim(options);
  }

  const std::shared_ptr<BfcAllocator> inner_;
  const Flaw flaw_;
};

TEST(RandomProgramsOnAFlawedPool, FindEachFlaw) {
  const std::pair<Flaw, const char*> cases[] = {
      {Flaw::kIgnoresAlignment, "misaligned"}, {Flaw::kIgnoresUses, " work"},
      {Flaw::kForgetsFreeStream, " work"},     {Flaw::kScribbles, "contents changed"},
      {Flaw::kMiscounts, "peak_live_bytes"},   {Flaw::kGivesUp, "refused although"},
      {Flaw::kMissesCaptures, "graph"},        {Flaw::kBlamesOthers, "blames others"},
      {Flaw::kOverstatesPins, "graphs pin"},   {Flaw::kShrinksAtOnce, " work"}};
  for (const auto& [flaw, symptom] : cases) {
    const bool needs_bytes = flaw == Flaw::kScribbles;
    std::shared_ptr<Device> device = must(SimulatedDevice::create({.page_bytes = 64 * kKiB}));
    if (needs_bytes) device = must(HostDevice::create({.page_bytes = 64 * kKiB}));
    FlawedPool pool(device, flaw);
    const std::string failure = run_random_program(pool, 1,
                                                   {.streams = needs_bytes ? 0U : 3U,
                                                    .bare_handles = flaw != Flaw::kMissesCaptures,
                                                    .device_failures = false})
                                    .failure;
    EXPECT_LT(failure.find(symptom), failure.find('\n')) << symptom << ", but found: " << failure;
  }
}

TEST(RandomProgramsOnAFlawedPool, FindTwoBlocksOnOneHandle) {
  /// The pool takes each handle for new memory, and so maps the same bytes at two addresses.
  class RepeatsItsHandle final : public ForwardingDevice {
   public:
    using ForwardingDevice::ForwardingDevice;
    Result<PhysicalHandle> create_handle(std::size_t) override { return handle_; }
    Status release_handle(PhysicalHandle) override { return {}; }

   private:
    const PhysicalHandle handle_ = must(inner_->create_handle(kPage));
  };
  const auto device = std::make_shared<RepeatsItsHandle>(must(SimulatedDevice::create()));
  const std::string failure = run_random_program(*make_pool(device, 64 * kMiB), 1).failure;
  EXPECT_TRUE(failure.starts_with("live blocks overlap through a second address")) << failure;
}

}  // namespace
}  // namespace snugfit::test
