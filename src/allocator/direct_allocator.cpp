#include "snugfit/direct_allocator.hpp"

#include <algorithm>
#include <limits>

#include "allocator/asker.hpp"
#include "allocator/ledger_allocator.hpp"
#include "allocator/request.hpp"
#include "allocator/retry.hpp"
#include "allocator/shared_allocator.hpp"
#include "device/known_streams.hpp"

namespace snugfit {
namespace detail {
namespace {

constexpr std::size_t kQueriesPerRelease = 64;

class Direct final : public LedgerAllocator<DirectAllocator> {
 public:
  Direct(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget, DirectOptions options)
      : LedgerAllocator(std::move(device), LockRank::kAllocator),
        budget_(std::move(budget)),
        options_(std::move(options)),
        pressure_(device_->on_pressure([this](std::size_t bytes) { answer_pressure(bytes); })) {}

  ~Direct() override {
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
      const Result<PendingWork> use = streams_.declared_use(stream);
      if (!use) return use.error();
      BlockLedger::add_use(*block, *use);
      return {};
    });
  }

  Stats stats() const noexcept override {
    const std::lock_guard lock(mutex_);
    return stats_locked();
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
    bool driver_refused = false;
  };

  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override {
    return catching([&]() -> Result<void*> {
      SNUGFIT_TRY(check_request(bytes, options.alignment));
      if (options.group != Group{} || options.address != nullptr) {
        return Error(ErrorCode::kUnsupported,
                     "a group or a fixed address needs the pool, not the direct allocator");
      }
      if (bytes == 0) return nullptr;
      if (forked()) return forked_error(*device_);
      const std::size_t alignment = std::max(options.alignment, kMinAlignment);
      const std::size_t given = std::min(alignment, device_->info().plain_alignment);
      const Result<CallStream> stream = streams_.for_allocation(options.stream);
      if (!stream) return stream.error();
      Request request{bytes, alignment, bytes + (alignment - given), options, stream->user()};
      if (request.padded_bytes > std::min(budget_->limit_bytes(), kMaxRequestBytes)) {
        return explain_failure(request);
      }
      const auto attempt = [&] { return take_under_pressure(request); };
      const auto progress = [&] { return budget_->used_bytes(); };
      const bool retries = options.retry_on_failure &&
                           request.padded_bytes <= reach_on(*device_, budget_->limit_bytes());
      Result<void*> block = retries ? retry_for(options_.retry_time, attempt, progress) : attempt();
      if (is_out_of_memory(block)) return explain_failure(request);
      return block;
    });
  }

  Result<void*> take_under_pressure(Request& request) {
    Result<void*> block = take_after_pending_frees(request);
    if (!is_out_of_memory(block)) return block;
    const auto ask = [&] {
      const Asker asker{this, request.options.allow_host_wait,
                        request.driver_refused ? nullptr : budget_.get()};
      relieve_pressure(asker, request.padded_bytes, [&] {
        block = take_after_pending_frees(request);
        return !is_out_of_memory(block);
      });
    };
    const bool budget_was_short = !request.driver_refused;
    ask();
    if (budget_was_short && request.driver_refused && is_out_of_memory(block)) ask();
    return block;
  }

  Result<void*> take_after_pending_frees(Request& request) {
    Lock lock(mutex_);
    release_in_passing();
    if (void* const reused = reuse_in_capture(request, request.padded_bytes)) return reused;
    for (bool swept = false;;) {
      const std::size_t released_before = released_bytes_;
      const bool held_freed_memory = ledger_.freed_bytes() > 0;
      lock.unlock();
      Result<void*> block = take(request);
      if (!is_out_of_memory(block) || !held_freed_memory) return block;
      lock.lock();
      if (capturing()) {
        (void)release_finished(Sweep::kAll);
        void* const reused = reuse_in_capture(request, kMaxRequestBytes);
        return reused != nullptr ? reused : block;
      }
      if (!std::exchange(swept, true)) {
        SNUGFIT_TRY(release_finished(Sweep::kAll));
        continue;
      }
      SNUGFIT_TRY(release_finished(Sweep::kFew));
      if (ledger_.pending().empty() || released_bytes_ != released_before) continue;
      if (!request.options.allow_host_wait || !ledger_.can_wait() ||
          !fits_without_freed(request, ledger_.graph_bytes())) {
        return block;
      }
      ++host_waits_;
      const Status waited = ledger_.wait_for_oldest(lock);
      if (!waited) return waited.error().code() == ErrorCode::kCapturing ? block : waited.error();
      (void)release_finished(Sweep::kFew);
    }
  }

  /// Holds no lock over the driver call, which a device with a pool of its own may do in parallel.
  Result<void*> take(Request& request) {
    request.driver_refused = false;
    if (!budget_->try_take(request.padded_bytes)) return Error(ErrorCode::kOutOfMemory, "");
    ScopeExit refund([&] { budget_->give_back(request.padded_bytes); });
    ++driver_calls_;
    const Result<void*> base = device_->allocate(request.padded_bytes);
    request.driver_refused = !base;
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
    return to_pointer(start);
  }

  bool fits_without_freed(const Request& request, std::size_t kept_bytes) const noexcept {
    const std::size_t used = budget_->used_bytes();
    return used - std::min(used, ledger_.freed_bytes() - kept_bytes) + request.padded_bytes <=
           budget_->limit_bytes();
  }

  Error explain_failure(const Request& request) {
    ++failures_;
    const std::lock_guard lock(mutex_);
    OutOfMemoryReport report = start_report(*this, stats_locked(), *budget_, request.bytes);
    report.driver_refused = request.driver_refused;
    report.holders = ledger_.holders();
    report.graph_bytes = capturing() ? ledger_.freed_bytes() : ledger_.graph_bytes();
    report.pending_bytes = ledger_.freed_bytes() - report.graph_bytes;
    const std::size_t live_with_padding = ledger_.held_bytes() - ledger_.freed_bytes();
    if (report.live_bytes + request.bytes > reach_on(*device_, report.limit_bytes)) {
      report.cause = OutOfMemoryCause::kTooMuchLiveData;
    } else if (live_with_padding + request.padded_bytes > report.limit_bytes) {
      report.cause = OutOfMemoryCause::kAddressSpace;
    } else if (report.pending_bytes > 0 && fits_without_freed(request, report.graph_bytes)) {
      report.cause = OutOfMemoryCause::kPendingFrees;
    } else if (report.graph_bytes > 0 && fits_without_freed(request, 0)) {
      report.cause = OutOfMemoryCause::kGraphMemory;
    } else {
      report.cause = OutOfMemoryCause::kOutsideMemory;
    }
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
      return {};
    });
  }

  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override {
    return give_back(std::numeric_limits<std::size_t>::max(), options.wait);
  }

  void answer_pressure(std::size_t bytes) noexcept {
    const Asker& asker = Asker::current();
    if (asker.allocator == this || !asker.can_be_helped_by(*budget_)) return;
    (void)give_back(bytes, asker.may_block);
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

  void* add_block(const Request& request, void* base, std::size_t base_bytes) {
    void* const address = to_pointer(align_up(to_address(base), request.alignment));
    BlockLedger::Block block{.info = {.address = address,
                                      .granted_bytes = request.bytes,
                                      .requested_bytes = request.bytes},
                             .base = base,
                             .base_bytes = base_bytes};
    if (request.user) block.uses.push_back({request.user});
    ledger_.add(std::move(block), request.options);
    return address;
  }

  /// Nothing can go back during a capture, so a graph takes the smallest block, of `most_bytes` at
  /// most, that is idle or that it has freed on this stream.
  void* reuse_in_capture(const Request& request, std::size_t most_bytes) {
    if (!request.user || !request.user->is_graph()) return nullptr;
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
    if (!smallest) return nullptr;
    const Entry best = *smallest;
    BlockLedger::Removed removed = ledger_.remove(best);
    ScopeExit undo([&] { ledger_.restore(std::move(removed)); });
    void* const address = add_block(request, best->base, best->base_bytes);
    undo.dismiss();
    return address;
  }

  /// Looking for captures takes a query for each Stream, so with many, blocks go back in batches.
  /// What the driver will not take back stays held, and trim reports why.
  void release_in_passing() noexcept {
    const bool asks = !forked() && streams_.may_meet_captures();
    const std::size_t queries = asks ? device_->known_streams().lazy_count() : 0;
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
    stats.host_waits = host_waits_;
    stats.failure_count = failures_;
    return stats;
  }

  const std::shared_ptr<Budget> budget_;
  const DirectOptions options_;
  std::atomic<std::uint64_t> driver_calls_{0};
  std::size_t released_bytes_ = 0;
  Subscription pressure_;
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
