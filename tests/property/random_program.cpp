#include "property/random_program.hpp"

#include <algorithm>
#include <bit>

#include "core/status.hpp"
#include "core/text.hpp"
#include "property/expect.hpp"
#include "property/graph_driver.hpp"
#include "property/refusal_check.hpp"
#include "property/shadow_model.hpp"
#include "property/workload.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "snugfit/guard_allocator.hpp"

namespace snugfit::test {
namespace {

using detail::format_address;

constexpr std::size_t kStepsShown = 30;
constexpr std::size_t kMaxGroups = 3;
constexpr std::size_t kMaxGraphs = 3;

struct Block {
  Contents contents;
  Group group{};
  /// The bare handle that it was allocated on, until a later call has named that again.
  StreamRef undeclared{};
};

struct Graph {
  std::uint64_t number = 0;
  Group group{};  ///< If it was announced.
  std::shared_ptr<void> native{};
  std::vector<Contents> writes{};
};

struct GroupState {
  Group group{};
  std::size_t bytes_before_sleep = 0;
};

std::string describe(const StreamRef& stream) {
  if (stream.is_none()) return "no stream";
  return (stream.is_bare() ? "bare " : "stream ") + format_address(stream.native());
}

std::string describe(Group group) {
  return "group " + std::to_string(static_cast<std::uint64_t>(group));
}

class Program {
 public:
  Program(Allocator& allocator, Choices& choices, const ProgramOptions& options,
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

  void run() {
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

 private:
  void step() {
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

  std::size_t pick_size() {
    const std::size_t largest =
        std::max<std::size_t>(options_.largest_block != 0 ? options_.largest_block : limit_ / 4, 1);
    const bool is_large = options_.crowded ? !choices_.one_in(8) : choices_.one_in(2);
    const std::size_t scale = choices_.below(is_large ? 4 : std::bit_width(largest));
    const std::size_t bytes = 1 + choices_.below(std::max<std::size_t>(largest >> scale, 1));
    return choices_.one_in(4) ? std::bit_floor(bytes) : bytes;
  }

  StreamRef pick_stream() {
    const std::size_t index = choices_.below(work_.stream_count() + 1);
    if (index == 0) return {};
    const Stream& stream = work_.stream(index - 1);
    return options_.bare_handles && choices_.one_in(4) ? StreamRef::bare(stream.native()) : stream;
  }

  AllocationOptions pick_options() {
    static const Tag kTags[] = {Tag(), Tag("weights"), Tag("activations")};
    AllocationOptions options{.stream = pick_stream(), .tag = kTags[choices_.below(3)]};
    options.allow_host_wait = !choices_.one_in(8);
    options.synchronous = choices_.one_in(16);
    if (choices_.one_in(32)) {
      options.shareable = true;
      return options;
    }
    options.optional = choices_.one_in(16);
    const std::size_t widest = std::min(limit_ / 8, 8 * kMiB) | 1;
    if (choices_.one_in(6))
      options.alignment = std::size_t{1} << choices_.below(std::bit_width(widest));
    if (!groups_.empty() && choices_.one_in(options_.crowded ? 32 : 4)) {
      const Group group = groups_[choices_.below(groups_.size())].group;
      if (!model_.is_asleep(group)) options.group = group;
    }
    return options;
  }

  /// Runs `call`, now and then with one driver call failing. If that made it fail, gives nothing.
  template <typename Call>
  auto with_flaky_driver(Call call) -> std::optional<decltype(call())> {
    if (simulated_ == nullptr || !options_.device_failures || !choices_.one_in(12)) return call();
    const Fault fault{
        .calls = choices_.one_in(2) ? Calls::kAll : Calls::kAcquiring,
        .nth = 1 + choices_.below(choices_.one_in(2) ? 12 : 3),
        .code = choices_.one_in(2) ? ErrorCode::kDeviceError : ErrorCode::kOutOfMemory};
    simulated_->inject(fault);
    auto result = call();
    if (simulated_->clear_fault() == 0) return result;
    ++outcome_.injected_failures;
    steps_.back() += std::string(fault.calls == Calls::kAll ? " [call " : " [acquiring call ") +
                     std::to_string(fault.nth) + " failed with " + to_string(fault.code) + "]";
    model_.accept_failure_count(allocator_.stats());
    if (result) return result;
    return std::nullopt;
  }

  /// After a driver's failure, the same call must work.
  template <typename Call>
  auto insist(Call call) {
    auto result = with_flaky_driver(call);
    return result ? *std::move(result) : call();
  }

  void allocate() {
    if (choices_.one_in(64)) return allocate_what_is_available();
    std::size_t bytes = pick_size();
    AllocationOptions options = pick_options();
    if (has_growables_ && !options.shareable && choices_.one_in(options_.crowded ? 24 : 6)) {
      options.max_bytes = bytes + 2 * pick_size();
      if (choices_.one_in(8)) bytes = 0;
    }
    steps_.push_back(
        "allocate " + std::to_string(bytes) + " aligned " + std::to_string(options.alignment) +
        " on " + describe(options.stream) + " in " + describe(options.group) +
        (options.shareable ? ", shareable" : "") + (options.synchronous ? ", synchronous" : "") +
        (options.allow_host_wait ? "" : ", not waiting") + (options.optional ? ", optional" : "") +
        (options.max_bytes != 0 ? ", up to " + std::to_string(options.max_bytes) : ""));
    const auto request = [&] { return allocator_.allocate(bytes, options); };
    Result<void*> address = nullptr;
    if (options.optional) {
      address = request();
      if (!address) note_brief_refusal(address.error(), bytes, options);
      options.optional = false;
    }
    if (!options.allow_host_wait && (!address || *address == nullptr)) {
      const std::uint64_t waits = host_waits();
      address = request();
      expect_equal(host_waits(), waits, "the count of host waits, when they are forbidden,");
      if (!address) note_refusal(address.error(), bytes, options);
      if (!address && choices_.one_in(2) && raises_the_limit_as_advised(address.error()))
        address = must(request());
      options.allow_host_wait = true;
      if (!address && address.error().report()->cause == OutOfMemoryCause::kPendingFrees) {
        address = request();
        ++outcome_.advice_followed;
        // What a guard's pending blocks would free depends on where they lie, which it cannot see.
        // On a real device, work that finishes meanwhile changes the pool's choices.
        if (!address && !has_guard_ && simulated_ != nullptr && !lacks_addresses(address.error()))
          throw std::runtime_error(std::string("the advised wait did not help: ") +
                                   address.error().message());
        if (!address) note_refusal(address.error(), bytes, options);
      }
    }
    if (!address || *address == nullptr) address = insist(request);
    if (!address) {
      check_does_not_fit(bytes, options.alignment, address.error());
      note_refusal(address.error(), bytes, options);
      if (!raises_the_limit_as_advised(address.error())) return;
      address = must(request());
    }
    Block& block = add_block(*address, bytes, options);
    if (options.synchronous) work_.write_from_the_host(*address, bytes);
    if (!choices_.one_in(10)) work_.write(block.contents, options.stream);
  }

  void allocate_what_is_available() {
    const std::size_t bytes = allocator_.available_bytes();
    steps_.push_back("allocate all " + std::to_string(bytes) + " that are available");
    const AllocationOptions options{.stream = pick_stream(), .optional = true};
    const Result<void*> address = allocator_.allocate(bytes, options);
    if (!address && options_.few_addresses) return model_.refused();
    if (must(address) == nullptr) return;
    add_block(*address, bytes, options);
    must(allocator_.deallocate(*address, options.stream));
    model_.freed(*address);
    blocks_.pop_back();
  }

  void note_brief_refusal(const Error& error, std::size_t bytes, const AllocationOptions& options) {
    expect(error.report() != nullptr && error.report()->is_optional, error.message());
    expect_equal(error.report()->live_bytes, allocator_.stats().live_bytes, "the live bytes");
    expect(error.report()->shortfall_bytes > 0 || bytes == 0, "a refusal lacks nothing");
    model_.refused();
    // It leaves an automatic limit's reserve alone.
    if (options.allow_host_wait && allocator_.budget()->automatic() == nullptr &&
        !options_.few_addresses)
      check_does_not_fit(bytes, options.alignment, error);
  }

  void resize_block() {
    // The newest is the likeliest to have room after it.
    const bool is_newest = choices_.one_in(4);
    Block& block = is_newest ? blocks_.back() : blocks_[choices_.below(blocks_.size())];
    void* const address = block.contents.address;
    const BlockInfo old = must(allocator_.block_info(address));
    if (model_.is_kept(address)) return;
    if (model_.is_asleep(block.group))
      return expect_error(allocator_.resize(address, 1), ErrorCode::kFailedPrecondition);
    std::size_t bytes = choices_.one_in(2)
                            ? old.requested_bytes + pick_size() / 2
                            : old.requested_bytes - std::min(old.requested_bytes, pick_size() / 2);
    if (choices_.one_in(8)) bytes = choices_.below(old.requested_bytes + 1);
    if (old.max_bytes != 0 && bytes > old.max_bytes) {
      expect_error(allocator_.resize(address, bytes), ErrorCode::kPastMaxBytes);
      bytes = old.max_bytes;
    }
    if (bytes == 0 && old.max_bytes == 0)
      return expect_error(allocator_.resize(address, 0), ErrorCode::kInvalidArgument);
    declare_bare_work(block);
    if (allocator_.device()->info().host_accessible && bytes > 0 && choices_.one_in(3))
      return reallocate(block, old, bytes);
    bytes > old.requested_bytes ? grow(block, old, bytes) : shrink(block, bytes, pick_stream());
  }

  void shrink(Block& block, std::size_t bytes, const StreamRef& stream) {
    void* const address = block.contents.address;
    const bool is_same = bytes == block.contents.bytes;
    // Only a call that changes the block makes the stream one of its own.
    if (!is_same && !model_.is_capturing() && choices_.one_in(2))
      work_.read(block.contents, stream);
    steps_.push_back("shrink " + format_address(address) + " to " + std::to_string(bytes) + " on " +
                     describe(stream));
    const auto request = [&] { return allocator_.resize(address, bytes, {.stream = stream}); };
    must(model_.is_capturing() ? request() : insist(request));
    block.contents.bytes = bytes;
    model_.resized(must(allocator_.block_info(address)), bytes);
    outcome_.shrinks_in_views += lies_in_a_view(address) ? 1 : 0;
    ++outcome_.shrinks;
  }

  void grow(Block& block, const BlockInfo& old, std::size_t bytes) {
    const ResizeOptions options{.stream = pick_stream(),
                                .allow_host_wait = !choices_.one_in(8),
                                .synchronous = choices_.one_in(16)};
    steps_.push_back("grow " + format_address(old.address) + " to " + std::to_string(bytes) +
                     " on " + describe(options.stream) +
                     (options.synchronous ? ", synchronous" : "") +
                     (options.allow_host_wait ? "" : ", not waiting"));
    const std::uint64_t waits = host_waits();
    const auto request = [&] { return allocator_.resize(old.address, bytes, options); };
    const Status grown = options.allow_host_wait ? insist(request) : request();
    expect(options.allow_host_wait || host_waits() == waits, "a growth waited, though forbidden");
    if (!grown) return check_refused_growth(grown.error(), old, bytes, options.allow_host_wait);
    model_.resized(must(allocator_.block_info(old.address)), bytes);
    if (options.stream.is_bare() && block.undeclared != options.stream) {
      declare_bare_work(block);
      block.undeclared = options.stream;
    }
    if (options.synchronous) {
      work_.write_from_the_host(
          detail::to_pointer(detail::to_address(old.address) + old.requested_bytes),
          bytes - old.requested_bytes);
    }
    work_.extend(block.contents, bytes, options.stream);
    ++(old.max_bytes != 0 ? outcome_.growths_up_to_max_bytes : outcome_.growths_into_free_room);
  }

  void check_refused_growth(const Error& error, const BlockInfo& old, std::size_t bytes,
                            bool may_wait) {
    const BlockInfo now = must(allocator_.block_info(old.address));
    expect(now.requested_bytes == old.requested_bytes && now.granted_bytes == old.granted_bytes,
           "a refused growth changed the block");
    const Snapshot snapshot = must(allocator_.snapshot());
    if (error.code() == ErrorCode::kNoRoomInPlace) {
      const bool has_an_excuse =
          model_.has_graphs() ||
          (!may_wait && (has_guard_ || old.granted_bytes > old.requested_bytes));
      const bool lacks_room =
          old.max_bytes == 0 && (pool_ == nullptr || lies_in_a_view(old.address) ||
                                 !ShadowModel::is_free_up_to(old, bytes, snapshot));
      return expect(has_an_excuse || lacks_room, error.message());
    }
    note_refusal(error, bytes - old.requested_bytes, {.allow_host_wait = may_wait});
    if (!has_pages_ || !may_wait) return;
    const std::size_t at_hand = ShadowModel::bytes_after_in_its_region(old, snapshot);
    expect_equal(error.report()->bytes_at_hand,
                 bytes > limit_ ? error.report()->bytes_at_hand : at_hand, "the bytes at hand");
    check_does_not_fit(detail::minus(bytes - old.requested_bytes, at_hand), 0, error);
  }

  void reallocate(Block& block, const BlockInfo& old, std::size_t bytes) {
    if (model_.was_released(block.group)) return;
    steps_.push_back("reallocate " + format_address(old.address) + " to " + std::to_string(bytes));
    const Result<void*> address = allocator_.reallocate(old.address, bytes);
    model_.accept_failure_count(allocator_.stats());
    if (!address) return expect_error(address, ErrorCode::kOutOfMemory);
    const BlockInfo now = must(allocator_.block_info(*address));
    if (*address == old.address) {
      model_.resized(now, bytes);
    } else {
      model_.moved(old.address, now, bytes, allocator_.stats());
      outcome_.remaps += now.max_bytes != 0 ? 1 : 0;
    }
    block.contents.address = *address;
    block.contents.bytes = std::min(bytes, block.contents.bytes);
    work_.read(block.contents, {});
    work_.extend(block.contents, bytes, {});
  }

  Block& add_block(void* address, std::size_t bytes, const AllocationOptions& options) {
    steps_.back() += ": " + format_address(address);
    ++outcome_.allocations;
    const BlockInfo info = must(allocator_.block_info(address));
    expect(info.address == address, "block_info describes another block");
    model_.allocated(info, bytes, options);
    if (model_.has_second_address(info) && lies_in_a_view(address)) {
      steps_.back() += ", in a view";
      ++outcome_.blocks_in_views;
    }
    Block& block = blocks_.emplace_back(Block{{address, bytes}, options.group});
    if (options.stream.is_bare()) block.undeclared = options.stream;
    return block;
  }

  bool lies_in_a_view(const void* block) const {
    const std::vector<AliasInfo> aliases = must(allocator_.snapshot()).aliases;
    return std::any_of(aliases.begin(), aliases.end(), [&](const AliasInfo& alias) {
      return detail::to_address(block) - detail::to_address(alias.address) < alias.bytes;
    });
  }

  std::uint64_t host_waits() const {
    return simulated_ != nullptr ? simulated_->calls(Calls::kHostWaits)
                                 : allocator_.stats().host_waits;
  }

  void note_refusal(const Error& error, std::size_t bytes, const AllocationOptions& options) {
    steps_.back() += ": refused";
    check_explanation(error, bytes, options);
    model_.refused();
    ++outcome_.refusals;
  }

  void check_explanation(const Error& error, std::size_t bytes, const AllocationOptions& options) {
    expect(error.code() == ErrorCode::kOutOfMemory && error.report() != nullptr, error.message());
    check_refusal({error, bytes, options, limit_, simulated_ != nullptr, !has_guard_}, model_,
                  must(allocator_.snapshot()));
    outcome_.causes.insert(error.report()->cause);
  }

  /// By an eighth in all, so that the program stays near its limit.
  bool raises_the_limit_as_advised(const Error& error) {
    const std::size_t advised = advised_limit(error).value_or(SIZE_MAX);
    if (simulated_ == nullptr || options_.few_addresses || advised > start_.limit_bytes / 8 * 9)
      return false;
    steps_.push_back("raise the limit to " + std::to_string(advised) +
                     " as advised, and ask again");
    allocator_.budget()->set_limit(limit_ = advised);
    ++outcome_.advice_followed;
    return true;
  }

  bool lacks_addresses(const Error& error) const {
    return options_.few_addresses && error.report() != nullptr &&
           error.report()->cause == OutOfMemoryCause::kAddressSpace;
  }

  void check_does_not_fit(std::size_t bytes, std::size_t alignment, const Error& error) {
    if (lacks_addresses(error)) return;
    const std::size_t pinned = model_.pinned_bytes(must(allocator_.snapshot()));
    // Others promise less: only an allocator with nothing live has no excuse.
    const std::size_t needed = has_pages_
                                   ? detail::round_up(bytes, allocator_.device()->info().page_bytes)
                               : pinned == 0 ? 2 * (bytes + alignment)
                                             : limit_;
    if (pinned + needed > limit_) return;
    throw std::runtime_error("refused although live blocks pin only " + std::to_string(pinned) +
                             " bytes: " + error.message());
  }

  void declare_use(const Block& block, const StreamRef& stream) {
    steps_.push_back("record use of " + format_address(block.contents.address) + " on " +
                     describe(stream));
    must(insist([&] { return allocator_.record_use(block.contents.address, stream); }));
  }

  /// Only a device that cannot follow a bare handle by itself needs this.
  void declare_bare_work(Block& block) {
    if (!block.undeclared.is_none() && !knows_bare_streams_)
      declare_use(block, std::exchange(block.undeclared, {}));
  }

  void use_block() {
    const Block& block = blocks_[choices_.below(blocks_.size())];
    if (model_.is_asleep(block.group)) return;
    const StreamRef stream = pick_stream();
    const bool declare_first = (!stream.is_bare() || knows_bare_streams_) && choices_.one_in(2);
    if (declare_first) declare_use(block, stream);
    work_.read(block.contents, stream);
    if (!declare_first) declare_use(block, stream);
  }

  void free_block() {
    std::swap(blocks_[choices_.below(blocks_.size())], blocks_.back());
    Block& block = blocks_.back();
    void* const address = block.contents.address;
    const bool as_allocated = !block.undeclared.is_none() && !choices_.one_in(3);
    const StreamRef stream = as_allocated ? block.undeclared : pick_stream();
    if (!as_allocated) declare_bare_work(block);
    // Not always: the read would order this stream after the write, which the free itself must.
    if (!model_.is_asleep(block.group) && !choices_.one_in(2)) work_.read(block.contents, stream);
    steps_.push_back("free " + format_address(address) + " on " + describe(stream));
    must(insist([&] { return allocator_.deallocate(address, stream); }));
    model_.freed(address);
    blocks_.pop_back();
    if (choices_.one_in(16)) expect(!allocator_.deallocate(address), "a double free succeeded");
  }

  void replace_stream() {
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

  void trim() {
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

  void change_groups() {
    if (!has_pages_) return;
    const std::size_t index = choices_.below(kMaxGroups);
    if (index >= groups_.size()) {
      groups_.push_back({must(pool_->create_group())});
    } else if (model_.is_asleep(groups_[index].group)) {
      wake(groups_[index]);
    } else if (!choices_.one_in(4)) {
      sleep(groups_[index]);
    } else {
      steps_.push_back("release " + describe(groups_[index].group));
      must(pool_->release_group(groups_[index].group));
      model_.group_was_released(groups_[index].group);
      groups_.erase(groups_.begin() + static_cast<std::ptrdiff_t>(index));
    }
  }

  void sleep(GroupState& state) {
    const bool discard = choices_.one_in(3);
    for (Block& block : blocks_) {
      if (block.group != state.group) continue;
      declare_bare_work(block);
      if (discard) block.contents.value.reset();
    }
    state.bytes_before_sleep = 0;
    const Snapshot before = audit();
    for (const RegionInfo& region : before.regions) {
      if (region.group == state.group) state.bytes_before_sleep += region.bytes;
    }
    steps_.push_back("sleep " + describe(state.group) + (discard ? ", discarding" : ""));
    const SleepMode mode = discard ? SleepMode::kDiscardContents : SleepMode::kKeepContents;
    must(insist([&] { return pool_->sleep(state.group, mode); }));
    model_.set_asleep(state.group, true);
    ++outcome_.sleeps;
  }

  void wake(const GroupState& state) {
    steps_.push_back("wake " + describe(state.group));
    const Status woken = insist([&] { return pool_->wake(state.group); });
    if (woken) return model_.set_asleep(state.group, false);
    expect(woken.error().code() == ErrorCode::kOutOfMemory, woken.error().message());
    model_.accept_failure_count(allocator_.stats());
    check_does_not_fit(state.bytes_before_sleep, 0, woken.error());
    const OutOfMemoryReport* const report = woken.error().report();
    expect(report != nullptr && report->requested_bytes <= state.bytes_before_sleep,
           "a wake asks for more than went to sleep");
    check_explanation(woken.error(), report->requested_bytes, {});
  }

  void change_graphs() {
    if (graph_driver_ == nullptr || work_.stream_count() == 0) return work_.pass_time();
    const std::size_t index = choices_.below(kMaxGraphs);
    if (index >= graphs_.size()) return capture();
    if (choices_.one_in(3)) return replay(graphs_[index]);
    destroy_graph(index);
  }

  void capture() {
    const Stream& capturing = work_.stream(choices_.below(work_.stream_count()));
    const bool bare = options_.bare_handles && choices_.one_in(3);
    const StreamRef stream = bare ? StreamRef::bare(capturing.native()) : capturing;
    Graph& graph = graphs_.emplace_back(Graph{.number = ++last_graph_});
    const bool announced = pool_ != nullptr && choices_.one_in(2);
    ++(announced ? outcome_.announced_captures : outcome_.unannounced_captures);
    steps_.push_back((announced ? "announce a capture on " : "capture on ") + describe(stream));
    if (announced) {
      graph.group = must(pool_->create_group());
      model_.pin(graph.number, graph.group);
      must(pool_->begin_capture(graph.group, stream));
    }
    graph_driver_->begin(stream.native());
    const detail::ScopeExit end([&] {
      graph.native = graph_driver_->end(stream.native());
      if (announced) (void)pool_->end_capture(graph.group);
    });
    model_.set_capturing(graph.number);
    for (std::uint64_t left = 1 + choices_.below(8); left > 0; --left) {
      if (choices_.one_in(8)) must(allocator_.trim({.wait = choices_.one_in(2)}));
      if (choices_.one_in(2)) allocate_in_capture(graph, stream);
      if (choices_.one_in(2)) free_in_capture(graph, stream);
      if (choices_.one_in(8)) shrink_in_capture(graph, stream);
    }
    model_.set_capturing(0);
    steps_.emplace_back("end the capture");
  }

  /// A capture stops memory from moving, so any refusal may be right.
  void allocate_in_capture(Graph& graph, const StreamRef& stream) {
    const std::size_t bytes = pick_size() / 4 + 1;
    steps_.push_back("allocate " + std::to_string(bytes) + " in the capture");
    const Result<void*> address = allocator_.allocate(bytes, {.stream = stream});
    if (!address) return note_refusal(address.error(), bytes, {});
    const Block& block = add_block(*address, bytes, {.stream = stream, .group = graph.group});
    model_.keep_for_graph(graph.number, *address);
    graph.writes.push_back(block.contents);
  }

  void free_in_capture(const Graph& graph, const StreamRef& stream) {
    if (blocks_.empty()) return;
    if (choices_.one_in(2)) std::swap(blocks_[choices_.below(blocks_.size())], blocks_.back());
    const Block& block = blocks_.back();
    if (block.group != Group{} && block.group != graph.group) return;
    void* const address = block.contents.address;
    // Without a stream, the free is the capture's only if the block's own stream is capturing.
    const bool is_own = std::any_of(graph.writes.begin(), graph.writes.end(),
                                    [&](const Contents& own) { return own.address == address; });
    const StreamRef named = is_own && choices_.one_in(3) ? StreamRef() : stream;
    steps_.push_back("free " + format_address(address) + " in the capture on " + describe(named));
    model_.keep_for_graph(graph.number, address);
    must(allocator_.deallocate(address, named));
    model_.freed(address);
    blocks_.pop_back();
  }

  void shrink_in_capture(const Graph& graph, const StreamRef& stream) {
    if (blocks_.empty() || pool_ == nullptr) return;
    Block& block = blocks_[choices_.below(blocks_.size())];
    void* const address = block.contents.address;
    if (block.group != Group{} || block.contents.bytes < 2 || model_.is_kept(address) ||
        (!block.undeclared.is_none() && !knows_bare_streams_)) {
      return;
    }
    const std::size_t bytes = 1 + choices_.below(block.contents.bytes - 1);
    // An unannounced graph becomes one of the block's users.
    model_.keep_for_graph(
        graph.number, address,
        graph.group == Group{} ? 0 : detail::align_up(bytes, model_.block_alignment()));
    shrink(block, bytes, stream);
  }

  /// Any stream may launch a graph, and it writes what its capture allocated.
  void replay(const Graph& graph) {
    const Stream& stream = work_.stream(choices_.below(work_.stream_count()));
    steps_.push_back("replay graph " + std::to_string(graph.number) + " on " + describe(stream));
    for (Contents contents : graph.writes) work_.write(contents, stream);
    must(stream.synchronize());
  }

  void destroy_graph(std::size_t index) {
    const Graph& graph = graphs_[index];
    steps_.push_back("destroy graph " + std::to_string(graph.number));
    if (graph.group != Group{}) {
      must(pool_->release_group(graph.group));
      model_.group_was_released(graph.group);
    }
    model_.graph_died(graph.number);
    graphs_.erase(graphs_.begin() + static_cast<std::ptrdiff_t>(index));
  }

  void misuse() {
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

  void check_device() const {
    if (simulated_ == nullptr) return;
    for (const std::string& violation : simulated_->violations()) expect(false, violation.c_str());
  }

  Snapshot audit() const {
    must(allocator_.check_invariants());
    Snapshot snapshot = must(allocator_.snapshot());
    model_.audit(snapshot);
    expect(must(allocator_.holders()) == snapshot.holders,
           "the holders differ from the snapshot's");
    expect(snapshot.stats.peak_held_bytes <= limit_, "more was held than the limit");
    if (simulated_ != nullptr) {
      expect_equal(snapshot.stats.held_bytes, simulated_->usage().physical_bytes - others_bytes_,
                   "held_bytes");
      expect_equal(snapshot.stats.driver_calls, simulated_->calls(Calls::kMemory) - others_calls_,
                   "driver_calls");
    }
    return snapshot;
  }

  Allocator& allocator_;
  BfcAllocator* const pool_;
  const bool has_pages_;
  const bool has_guard_;
  const bool has_growables_;
  Choices& choices_;
  const ProgramOptions& options_;
  ProgramOutcome& outcome_;
  std::vector<std::string>& steps_;
  Workload work_;
  SimulatedDevice* const simulated_;
  std::optional<SimulatedGraphDriver> simulated_graphs_;
  GraphDriver* graph_driver_;
  bool knows_bare_streams_ = false;
  const Stats start_;
  std::size_t limit_;
  std::size_t others_bytes_ = 0;
  std::uint64_t others_calls_ = 0;
  ShadowModel model_;
  std::vector<Block> blocks_;
  std::vector<GroupState> groups_;
  std::vector<Graph> graphs_;
  std::uint64_t last_graph_ = 0;
  bool growing_ = true;
};

}  // namespace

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
