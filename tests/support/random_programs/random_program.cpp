#include "snugfit/guard_allocator.hpp"
#include "support/random_programs/program.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kStepsShown = 30;

}  // namespace

Program::Program(Allocator& allocator, Choices& choices, const ProgramOptions& options,
                 ProgramOutcome& outcome, std::vector<std::string>& steps)
    : allocator_(allocator),
      pool_(dynamic_cast<BfcAllocator*>(&allocator)),
      has_pages_(pool_ != nullptr && pool_->mode() == PoolMode::kPages),
      has_guard_(dynamic_cast<GuardAllocator*>(&allocator) != nullptr),
      has_growables_(has_pages_ || options.has_pages_inside),
      choices_(choices),
      options_(options),
      outcome_(outcome),
      steps_(steps),
      work_(allocator.device(), choices, options.streams),
      simulated_(work_.simulated()),
      graph_driver_(options.graphs),
      start_(allocator.stats()),
      limit_(allocator.budget()->ceiling_bytes()),
      model_(*allocator.device()) {
  model_.start_from(must(allocator.snapshot()));
  Device& device = *allocator.device();
  knows_bare_streams_ = work_.stream_count() > 0 && device.can_synchronize() &&
                        device.stream_id(work_.stream(0).native());
  if (simulated_ == nullptr) return;
  graph_driver_ = &simulated_graphs_.emplace(*simulated_);
  others_bytes_ = simulated_->usage().physical_bytes - start_.held_bytes;
  others_calls_ = simulated_->calls(Calls::kMemory) - start_.driver_calls;
}

void Program::run() {
  for (std::size_t done = 1; done <= options_.operations && !choices_.exhausted(); ++done) {
    step();
    check_device();
    if (done % std::max<std::size_t>(options_.audit_interval, 1) == 0) audit();
  }
  while (!blocks_.empty()) free_block();
  while (!graphs_.empty()) destroy_graph(0);
  for (const GroupState& state : groups_) must(pool_->release_group(state.group));
  groups_.clear();
  steps_.emplace_back("trim, waiting");
  must(allocator_.trim({.wait = true}));
  work_.finish();
  check_device();
  expect_equal(audit().stats.held_bytes, 0, "what an empty, trimmed allocator holds");
}

void Program::step() {
  // Phases of growth and of shrinking take the allocator to its limit and back.
  if (choices_.one_in(64)) growing_ = !growing_;
  if (options_.crowded) growing_ = allocator_.stats().live_bytes < limit_ / 3 * 2;
  const std::uint64_t roll = choices_.below(100);
  if (roll < (growing_ ? 44U : 24U) || blocks_.empty()) return allocate();
  if (roll < 72) return choices_.one_in(5) ? resize_block() : free_block();
  if (roll < 80) return use_block();
  if (roll < 86) return work_.pass_time();
  if (roll < 89) return change_graphs();
  if (roll < 91) return replace_stream();
  if (roll < 93) return options_.crowded && !choices_.one_in(8) ? use_block() : trim();
  if (roll < 97) return change_groups();
  if (roll < 99) return misuse();
  steps_.emplace_back("reset peaks");
  allocator_.reset_peaks();
  model_.peaks_were_reset();
}

void Program::replace_stream() {
  if (work_.stream_count() == 0) return;
  const std::size_t index = choices_.below(work_.stream_count());
  const StreamRef bare = StreamRef::bare(work_.stream(index).native());
  for (Block& block : blocks_) {
    if (block.undeclared != bare) continue;
    declare_bare_work(block);
    block.undeclared = {};
  }
  steps_.push_back("replace " + describe(work_.stream(index)));
  work_.replace_stream(index);
}

void Program::trim() {
  const bool wait = choices_.one_in(2);
  steps_.emplace_back(wait ? "trim, waiting" : "trim");
  with_flaky_driver([&] { return allocator_.trim({.wait = false}); });
  const std::size_t held = allocator_.stats().held_bytes;
  const std::size_t released = must(allocator_.trim({.wait = wait}));
  const Snapshot after = audit();
  expect_equal(released, held - after.stats.held_bytes, "what trim says it released");
  if (wait && pool_ != nullptr) {
    expect_equal(after.stats.held_bytes, model_.pinned_bytes(after), "what a trimmed pool holds");
  }
}

void Program::misuse() {
  steps_.emplace_back("misuse");
  const Contents& block = blocks_[choices_.below(blocks_.size())].contents;
  if (block.bytes > 1) {
    const std::size_t offset = 1 + choices_.below(block.bytes - 1);
    expect_error(
        allocator_.deallocate(detail::to_pointer(detail::to_address(block.address) + offset)),
        ErrorCode::kInteriorPointer);
  }
  expect_error(allocator_.deallocate(this), ErrorCode::kForeignPointer);
  expect_error(allocator_.allocate(1, {.alignment = 768}), ErrorCode::kBadAlignment);
  expect_error(allocator_.allocate(SIZE_MAX - choices_.below(4096)), ErrorCode::kSizeOverflow);
}

void Program::check_device() const {
  if (simulated_ == nullptr) return;
  for (const std::string& violation : simulated_->violations()) expect(false, violation.c_str());
}

Snapshot Program::audit() const {
  must(allocator_.check_invariants());
  Snapshot snapshot = must(allocator_.snapshot());
  model_.audit(snapshot);
  expect(must(allocator_.holders()) == snapshot.holders, "the holders differ from the snapshot's");
  expect(snapshot.stats.peak_held_bytes <= limit_, "more was held than the limit");
  if (simulated_ != nullptr) {
    expect_equal(snapshot.stats.held_bytes, simulated_->usage().physical_bytes - others_bytes_,
                 "held_bytes");
    expect_equal(snapshot.stats.driver_calls, simulated_->calls(Calls::kMemory) - others_calls_,
                 "driver_calls");
  }
  return snapshot;
}

ProgramOutcome run_random_program(Allocator& allocator, Choices& choices,
                                  const ProgramOptions& options) {
  ProgramOutcome outcome;
  std::vector<std::string> steps;
  try {
    Program(allocator, choices, options, outcome, steps).run();
  } catch (const std::runtime_error& broken) {
    outcome.failure = std::string(broken.what()) + "\nThe last steps:";
    for (std::size_t index = steps.size() - std::min(steps.size(), kStepsShown);
         index < steps.size(); ++index) {
      outcome.failure += "\n  " + std::to_string(index + 1) + ". " + steps[index];
    }
  }
  return outcome;
}

}  // namespace snugfit::test
