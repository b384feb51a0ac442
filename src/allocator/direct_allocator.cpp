#include "snugfit/direct_allocator.hpp"

#include <algorithm>
#include <limits>

#include "allocator/automatic_limit.hpp"
#include "allocator/ledger_allocator.hpp"
#include "allocator/refusal.hpp"
#include "allocator/request.hpp"
#include "allocator/shared_allocator.hpp"
#include "core/current_tag.hpp"
#include "device/known_streams.hpp"

namespace snugfit {
namespace detail {
namespace {

constexpr std::size_t kQueriesPerRelease = 64;

class Direct final : public LedgerAllocator<DirectAllocator> {
 public:
  Direct(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget, DirectOptions options)
      : LedgerAllocator(std::move(device), LockRank::kAllocator, options.retry_time),
        budget_(std::move(budget)),
        options_(std::move(options)),
        pressure_(escalation_.offer_memory(
            {[this](const Demand& demand) { (void)give_back(demand.bytes, demand.may_block); },
             [this] { return usage(); }, [this](std::size_t) { return idle_bytes(); }})),
        tenancy_(enrol_tenant(*this, [this](Tenant& tenant) { describe(tenant); })) {}

  ~Direct() override {
    tenancy_.cancel();
    pressure_.cancel();
    const ScopeExit refund([&, held = ledger_.held_bytes()] { budget_->give_back(held); });
    if (forked()) {
      ledger_.abandon();
      return;
    }
    while (!ledger_.live().empty()) {
      ledger_.mark_abandoned(ledger_.live().begin(), streams_.unnamed());
    }
    for (const BlockLedger::Blocks* blocks : {&ledger_.idle(), &ledger_.pending()}) {
      for (const BlockLedger::Block& block : *blocks) {
        for (const PendingWork& work : block.uses) (void)work.wait();
        (void)device_->deallocate(block.base, block.base_bytes);
      }
    }
  }

  const std::string& name() const noexcept override { return options_.name; }
  const std::shared_ptr<Budget>& budget() const noexcept override { return budget_; }

  Status record_use(void* pointer, const StreamRef& stream) noexcept override {
    if (pointer == nullptr) return {};
    return catching([&]() -> Status {
      const std::lock_guard lock(mutex_);
      const Result<Entry> block = ledger_.find_live(pointer);
      if (!block || forked()) return block ? Status() : block.error();
      return declare_use(*block, stream);
    });
  }

  Stats stats() const noexcept override {
    const std::lock_guard lock(mutex_);
    return stats_locked();
  }

  std::size_t available_bytes() const noexcept override {
    if (forked()) return 0;
    const std::size_t bytes = new_memory_for(*this, idle_bytes());
    return is_past_largest_allocation(*device_, bytes) ? device_->info().largest_allocation_bytes
                                                       : bytes;
  }

  Subscription on_pressure(CacheCallback callback) override {
    return escalation_.on_pressure(std::move(callback));
  }

  void reset_peaks() noexcept override {
    const std::lock_guard lock(mutex_);
    ledger_.reset_peaks();
  }

  Result<Snapshot> snapshot() const noexcept override {
    return catching([&]() -> Result<Snapshot> {
      const std::lock_guard lock(mutex_);
      Snapshot snapshot = ledger_.snapshot();
      snapshot.stats = stats_locked();
      return snapshot;
    });
  }

  Status check_invariants() const noexcept override {
    return catching([&]() -> Status {
      const std::lock_guard lock(mutex_);
      if (ledger_.held_bytes() <= budget_->used_bytes()) return ledger_.check_invariants();
      return Error(ErrorCode::kCorruption, "the allocator holds more than its budget has given");
    });
  }

 private:
  struct Request {
    std::size_t bytes;
    std::size_t alignment;
    std::size_t padded_bytes;
    const AllocationOptions& options;
    std::shared_ptr<Timeline> user;
    Sweep next_sweep = Sweep::kAll;
  };

  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override {
    return catching([&]() -> Result<void*> {
      SNUGFIT_TRY(check_request(bytes, options));
      if (options.group != Group{} || options.address != nullptr || options.max_bytes != 0) {
        return Error(
            ErrorCode::kUnsupported,
            "a group, a fixed address or max_bytes needs the pool, not the direct allocator");
      }
      if (bytes == 0) return nullptr;
      if (forked()) return forked_error(*device_);
      const std::size_t alignment = alignment_on(*device_, options.alignment);
      const std::size_t given = std::min(alignment, device_->info().plain_alignment);
      const Result<CallStream> stream = streams_.for_allocation(options.stream);
      if (!stream) return stream.error();
      Request request{bytes, alignment, bytes + (alignment - given), options, stream->user()};
      const bool could_fit =
          request.padded_bytes <= cap_to_device_size(*device_, budget_->ceiling_bytes()) &&
          !is_past_largest_allocation(*device_, request.padded_bytes);
      const Urgency urgency{.bytes = bytes,
                            .bytes_from_others = could_fit ? request.padded_bytes : 0,
                            .tag = effective_tag_id(options.tag),
                            .may_block = options.allow_host_wait,
                            .retries = could_fit && options.retry_on_failure,
                            .is_optional = options.optional};
      const Outcome outcome =
          escalation_.run(urgency, [&] { return take_after_pending_frees(request); });
      if (const auto* served = std::get_if<Served>(&outcome)) return to_pointer(served->address);
      if (const auto* error = std::get_if<Error>(&outcome)) return *error;
      const auto& refused = std::get<Refused>(outcome);
      return escalation_.announce(options.optional ? escalation_.explain_briefly(urgency, refused)
                                                   : explain_failure(request, refused));
    });
  }

  /// A block keeps its whole allocation, so a shrink only lowers the figures.
  Status do_resize(void* pointer, std::size_t bytes,
                   const ResizeOptions& options) noexcept override {
    return catching([&]() -> Status {
      const std::lock_guard lock(mutex_);
      const Result<Entry> block = ledger_.find_live(pointer);
      if (!block) return block.error();
      SNUGFIT_TRY(check_resize((*block)->info, bytes));
      if (forked()) return forked_error(*device_);
      if (bytes > (*block)->info.requested_bytes) {
        return no_room_in_place_error(pointer, bytes,
                                      "the direct allocator gives each block just its own bytes");
      }
      const Result<PendingWork> use = streams_.use_by_resize((*block)->uses, options.stream);
      if (!use) return use.error();
      BlockLedger::add_use(*block, *use);
      ledger_.resize(*block, bytes, (*block)->base_bytes);
      return {};
    });
  }

  Result<void*> do_reallocate(void* pointer, std::size_t bytes,
                              std::size_t alignment) noexcept override {
    return catching([&] { return reallocate_from_ledger(pointer, bytes, alignment); });
  }

  Usage usage() const noexcept {
    const std::lock_guard lock(mutex_);
    const Stats& stats = ledger_.stats();
    return {stats.live_blocks, stats.live_bytes, stats.held_bytes,
            stats.allocation_count - stats.live_blocks,
            stats.held_bytes - ledger_.freed_bytes() - stats.live_bytes};
  }

  IdleBytes idle_bytes() const noexcept {
    const std::lock_guard lock(mutex_);
    if (forked() || capturing()) return {.is_frozen = true};
    const std::size_t for_graphs = ledger_.graph_bytes();
    return {ledger_.idle_bytes(), ledger_.pending_bytes() - for_graphs};
  }

  Outcome take_after_pending_frees(Request& request) {
    if (request.padded_bytes > std::min(budget_->ceiling_bytes(), kMaxRequestBytes) ||
        is_past_largest_allocation(*device_, request.padded_bytes)) {
      return Refused{};
    }
    Lock lock(mutex_);
    release_in_passing();
    if (const Address reused = reuse_in_capture(request, request.padded_bytes))
      return Served{reused};
    // After a wait only the block that was waited for is worth a look.
    for (Sweep sweep = std::exchange(request.next_sweep, Sweep::kAll);; sweep = Sweep::kFew) {
      const std::size_t released_before = released_bytes_;
      const bool held_freed_memory = ledger_.freed_bytes() > 0;
      lock.unlock();
      Outcome outcome = take(request);
      const Refused* const refused = std::get_if<Refused>(&outcome);
      if (refused == nullptr || !held_freed_memory) return outcome;
      lock.lock();
      if (capturing()) {
        (void)release_finished(Sweep::kAll);
        const Address reused = reuse_in_capture(request, kMaxRequestBytes);
        return reused != 0 ? Served{reused} : outcome;
      }
      SNUGFIT_TRY(release_finished(sweep));
      if (ledger_.pending().empty() || released_bytes_ != released_before) continue;
      if (!ledger_.can_wait() || !fits_without_freed(request)) return outcome;
      if (request.options.allow_host_wait) request.next_sweep = Sweep::kFew;
      return Blocked{{ledger_.next_wait()}, refused->by_driver};
    }
  }

  /// Holds no lock over the driver call, which a device with a pool of its own may do in parallel.
  Outcome take(const Request& request) {
    follow_device(*budget_);
    if (!budget_->try_take(request.padded_bytes)) return Refused{};
    ScopeExit refund([&] { budget_->give_back(request.padded_bytes); });
    ++driver_calls_;
    const Result<void*> base = device_->allocate(request.padded_bytes);
    if (!base && base.error().code() == ErrorCode::kOutOfMemory) return Refused{.by_driver = true};
    if (!base) return base.error();
    ScopeExit undo([&] {
      ++driver_calls_;
      (void)device_->deallocate(*base, request.padded_bytes);
    });
    const Address start = align_up(to_address(*base), request.alignment);
    if (start + request.bytes > to_address(*base) + request.padded_bytes) {
      return Error(ErrorCode::kDeviceError,
                   "device " + device_->info().name + " gave less alignment than it promises");
    }
    const std::lock_guard lock(mutex_);
    add_block(request, *base, request.padded_bytes);
    undo.dismiss();
    refund.dismiss();
    return Served{start};
  }

  /// Whether it would fit once every freed block that no graph holds has gone back.
  bool fits_without_freed(const Request& request) const noexcept {
    const std::size_t returning = ledger_.freed_bytes() - ledger_.graph_bytes();
    return minus(budget_->used_bytes(), returning) + request.padded_bytes <= budget_->limit_bytes();
  }

  void describe(Tenant& tenant) const {
    const std::lock_guard lock(mutex_);
    tenant.held_bytes = ledger_.held_bytes();
    tenant.live_bytes = ledger_.stats().live_bytes;
    tenant.padding_bytes = tenant.held_bytes - ledger_.freed_bytes() - tenant.live_bytes;
    tenant.graph_bytes = capturing() ? ledger_.freed_bytes() : ledger_.graph_bytes();
    tenant.pending_bytes = ledger_.freed_bytes() - tenant.graph_bytes;
    tenant.holders = ledger_.holders();
  }

  Error explain_failure(const Request& request, const Refused& refused) const {
    Tenant own;
    describe(own);
    OutOfMemoryReport report = start_report(*this, std::move(own), refused);
    report.requested_bytes = request.bytes;
    report.padded_bytes = request.padded_bytes;
    const std::lock_guard lock(mutex_);
    find_cause(report, {.device = *device_,
                        .refused = refused,
                        .may_wait = request.options.allow_host_wait,
                        .stuck_bytes = ledger_.can_wait() ? 0 : report.pending_bytes});
    return Error(report);
  }

  Status do_deallocate(void* pointer, const StreamRef& stream) noexcept override {
    if (pointer == nullptr) return {};
    return catching([&]() -> Status {
      const std::lock_guard lock(mutex_);
      const Result<Entry> block = ledger_.find_live(pointer);
      if (!block) return block.error();
      Result<Waits> waits =
          forked() ? (*block)->uses : streams_.work_at_free((*block)->uses, stream);
      if (!waits) return waits.error();
      ledger_.mark_freed(*block, *std::move(waits));
      if (forked()) return {};
      ledger_.try_settle(*block);
      release_in_passing();
      escalation_.note_free();
      return {};
    });
  }

  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override {
    return give_back(std::numeric_limits<std::size_t>::max(), options.wait);
  }

  Result<std::size_t> give_back(std::size_t enough_bytes, bool wait) noexcept {
    Lock lock(mutex_);
    const std::size_t before = released_bytes_;
    SNUGFIT_TRY(release_finished(Sweep::kAll));
    const std::uint64_t newest = ledger_.stats().allocation_count;
    while (wait && released_bytes_ - before < enough_bytes && !forked() && !capturing() &&
           ledger_.can_wait(newest)) {
      SNUGFIT_TRY(ledger_.wait_for_oldest(lock));
      SNUGFIT_TRY(release_finished(Sweep::kFew));
    }
    return released_bytes_ - before;
  }

  bool capturing() const noexcept { return streams_.is_any_capture_on(); }

  // The rest need mutex_.

  Address add_block(const Request& request, void* base, std::size_t base_bytes) {
    void* const address = to_pointer(align_up(to_address(base), request.alignment));
    BlockLedger::Block block{.info = {.address = address,
                                      .granted_bytes = request.bytes,
                                      .requested_bytes = request.bytes},
                             .base = base,
                             .base_bytes = base_bytes};
    if (request.user) block.uses.push_back({request.user});
    ledger_.add(std::move(block), request.options);
    return to_address(address);
  }

  /// Nothing can go back during a capture, so a graph takes the smallest block, of `most_bytes` at
  /// most, that is idle or that it has freed on this stream.
  Address reuse_in_capture(const Request& request, std::size_t most_bytes) {
    if (!request.user || !request.user->is_graph()) return 0;
    std::optional<Entry> smallest;
    const auto offer = [&](Entry block) {
      if (block->base_bytes < request.padded_bytes || block->base_bytes > most_bytes) return;
      smallest = block;
      most_bytes = block->base_bytes - 1;
    };
    // An announced capture may use blocks that were freed with no word of its stream.
    if (device_->active_captures() == 0) {
      for (Entry block = ledger_.idle().begin(); block != ledger_.idle().end(); ++block)
        offer(block);
    }
    if (!streams_.wants_finished_memory(request.options)) {
      for (Entry block = ledger_.pending().begin(); block != ledger_.pending().end(); ++block) {
        if (block->uses.size() == 1 && block->uses[0].timeline == request.user) offer(block);
      }
    }
    if (!smallest) return 0;
    const Entry best = *smallest;
    BlockLedger::Removed removed = ledger_.remove(best);
    ScopeExit undo([&] { ledger_.restore(std::move(removed)); });
    const Address address = add_block(request, best->base, best->base_bytes);
    undo.dismiss();
    return address;
  }

  /// Looking for captures takes a query for each Stream, so with many, blocks go back in batches.
  /// What the driver will not take back stays held, and trim reports why.
  void release_in_passing() noexcept {
    const bool asks = !forked() && streams_.may_meet_captures();
    const std::size_t queries = asks ? known_streams_of(*device_).lazy_count() : 0;
    (void)release_finished(Sweep::kFew, queries / kQueriesPerRelease);
  }

  Status release_finished(Sweep sweep, std::size_t more_than = 0) noexcept {
    if (forked() || device_->active_captures() > 0) return {};
    ledger_.settle(sweep, [](Entry) {});
    if (ledger_.idle().size() <= more_than || capturing()) return {};
    while (!ledger_.idle().empty()) {
      BlockLedger::Removed removed = ledger_.remove(ledger_.idle().begin());
      const BlockLedger::Block& block = removed.block.front();
      ++driver_calls_;
      if (Status freed = device_->deallocate(block.base, block.base_bytes); !freed) {
        ledger_.restore(std::move(removed));
        return freed;
      }
      budget_->give_back(block.base_bytes);
      released_bytes_ += block.base_bytes;
    }
    return {};
  }

  Stats stats_locked() const noexcept {
    Stats stats = ledger_.stats();
    stats.limit_bytes = budget_->limit_bytes();
    stats.driver_calls = driver_calls_;
    stats.host_waits = escalation_.host_waits();
    stats.failure_count = escalation_.failures();
    return stats;
  }

  const std::shared_ptr<Budget> budget_;
  const DirectOptions options_;
  std::atomic<std::uint64_t> driver_calls_{0};
  std::size_t released_bytes_ = 0;
  Subscription pressure_;
  Subscription tenancy_;
};

}  // namespace
}  // namespace detail

Result<std::shared_ptr<DirectAllocator>> DirectAllocator::create(
    std::shared_ptr<Device> device, const DirectOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<DirectAllocator>> {
    SNUGFIT_TRY(detail::check_retry_time(options.retry_time));
    const auto budget = detail::resolve_limit(options.limit, device);
    if (!budget) return budget.error();
    return detail::make_shared_allocator<detail::Direct>(std::move(device), *budget, options);
  });
}

}  // namespace snugfit
