#include "allocator/pool/pool.hpp"

#include "allocator/automatic_limit.hpp"
#include "allocator/shared_allocator.hpp"
#include "allocator/tenants.hpp"

namespace snugfit {
namespace detail {
namespace {

Status check_pool_options(const PoolOptions& options) {
  const auto invalid = [](const char* why) { return Error(ErrorCode::kInvalidArgument, why); };
  if (options.mode > PoolMode::kRegions || options.mode < PoolMode::kAuto) {
    return invalid("the pool's mode is unknown");
  }
  if (options.captures != Captures::kDetected && options.captures != Captures::kAnnounced) {
    return invalid("the pool's way to learn of captures is unknown");
  }
  if (std::max(options.smallest_handle_bytes, options.largest_handle_bytes) > kMaxRequestBytes) {
    return invalid("a handle size is larger than any address space");
  }
  if (options.largest_handle_bytes != 0 &&
      options.smallest_handle_bytes > options.largest_handle_bytes) {
    return invalid("the smallest handle is larger than the largest");
  }
  if (options.retry_time.count() < 0 ||
      (options.release.idle_time && options.release.idle_time->count() < 0)) {
    return invalid("a time cannot be negative");
  }
  return {};
}

}  // namespace

Pool::Pool(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget,
           std::unique_ptr<Memory> memory, PoolOptions options, std::string fallback_reason)
    : geometry_(memory->geometry()),
      poisoner_(memory->poisoner()),
      memory_use_(memory->use()),
      device_(std::move(device)),
      budget_(std::move(budget)),
      options_(std::move(options)),
      fallback_reason_(std::move(fallback_reason)),
      streams_(device_, options_.captures,
               [this](const Timeline& stream) {
                 return shards_.first().with(
                     [&](const Books& books) { return books.capture_of(&stream) != nullptr; });
               }),
      shards_(geometry_, poisoner_),
      engine_(shards_, std::move(memory), streams_),
      escalation_(*this, options_.retry_time, [this](int change) { shards_.add_waiters(change); }),
      releaser_(engine_, shards_, options_, device_->info()) {}

Status Pool::wait_for_copies() const noexcept {
  while (is_copying_ && prepare_to_wait()) {
    SNUGFIT_TRY(check_interruption());
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return {};
}

Status Pool::start() {
  SNUGFIT_TRY(exclusively([&](Engine& engine) { return engine.start(options_.preallocate); }));
  fork_hooks_.emplace(
      LockRank::kAllocator, this, [](void* pool) { static_cast<Pool*>(pool)->before_fork(); },
      [](void* pool) { static_cast<Pool*>(pool)->after_fork_in_parent(); },
      [](void* pool) { static_cast<Pool*>(pool)->after_fork_in_child(); });
  const auto help = [this](const Demand& demand) {
    (void)catching([&] { return give_back(demand.bytes, demand.may_block); });
    if (AutomaticLimit::of(*budget_) == nullptr) return;
    (void)exclusively([](Engine& engine) {
      engine.repayment().note_pressure();
      return Status();
    });
  };
  pressure_ = escalation_.offer_memory({help, [this] { return usage(); },
                                        [this](std::size_t enough) { return idle_bytes(enough); }});
  tenancy_ = enrol_tenant(*this, [this](Tenant& tenant) {
    if (!wait_for_copies()) return;
    tenant = holdings().tenant;
    tenant.allocator = name();
  });
  return releaser_.is_automatic() ? Status()
                                  : exclusively([&](Engine&) { return releaser_.start(); });
}

void Pool::before_fork() noexcept {
  engine_.lock();
  shards_.lock_all();
}

void Pool::after_fork_in_parent() noexcept {
  shards_.unlock_all();
  engine_.unlock();
}

void Pool::after_fork_in_child() noexcept {
  lost_to_fork_ = !device_->info().survives_fork;
  if (lost_to_fork_) engine_.value().memory().abandon();
  releaser_.forget_thread_in_child();
  shards_.unlock_all_in_child();
  engine_.unlock();
}

void Pool::move_stream(std::uint32_t slot) noexcept {
  // If this fails the stream only stays where it is.
  (void)exclusively([&](Engine&) {
    shards_.move_stream(slot);
    return Status();
  });
}

Result<std::size_t> Pool::give_back(std::size_t bytes, bool wait) {
  std::size_t given = 0;
  const auto give = [&](Engine& engine) {
    Result<Waits> more = Waits();
    // Another allocator may ask at each of its requests, so the books are read whole only if need
    // be.
    for (const Depth depth : {Depth::kBounded, Depth::kWhole}) {
      if (!more || given >= bytes) break;
      const std::size_t held = engine.memory().held_bytes();
      more = engine.reclaimer().give_back(bytes - given, depth);
      given += held - engine.memory().held_bytes();
    }
    return more;
  };
  const Result<Waits> more = exclusively(give);
  if (!more) return more.error();
  if (!wait || more->empty() || given >= bytes) return given;
  // Work that is queued from here on is not waited for.
  for (const PendingWork& work : *more) {
    const Status waited = work.poll() ? Status() : work.wait();
    if (!waited && waited.error().code() != ErrorCode::kCapturing) return waited.error();
  }
  SNUGFIT_TRY(exclusively(give));
  return given;
}

Result<std::size_t> Pool::do_trim(const TrimOptions& options) noexcept {
  Result<std::size_t> given = give_back(kMaxRequestBytes, options.wait);
  if (!given) return given;
  return exclusively([&](Engine&) {
    shards_.change_each([](Books& books) { books.remove_spent_lanes(); });
    return given;
  });
}

Result<BlockInfo> Pool::block_info(const void* pointer) const noexcept {
  return catching([&]() -> Result<BlockInfo> {
    BlockInfo info;
    SNUGFIT_TRY(
        with_live_block(pointer, [&](Books& books, NodeId id) { info = describe(books, id); }));
    return info;
  });
}

Stats Pool::stats() const noexcept {
  return read_stats(shards_, memory_use_, *budget_, escalation_);
}

Result<std::vector<Holder>> Pool::holders() const noexcept {
  return catching([&]() -> Result<std::vector<Holder>> { return list_holders(shards_); });
}

Usage Pool::usage() const noexcept {
  const LiveTotals live = shards_.totals();
  return {live.blocks, live.bytes - live.sleeping_bytes, memory_use_.held_bytes,
          live.allocations - live.blocks};
}

IdleBytes Pool::idle_bytes(std::size_t enough) const noexcept {
  const Result<IdleBytes> idle = catching([&]() -> Result<IdleBytes> {
    SNUGFIT_TRY(usable());
    SNUGFIT_TRY(wait_for_copies());
    return engine_.with([&](Engine& engine) { return engine.reclaimer().count_idle(enough); });
  });
  return idle ? *idle : IdleBytes();
}

std::size_t Pool::available_bytes() const noexcept {
  if (lost_to_fork_) return 0;
  std::size_t bytes = new_memory_for(*this, idle_bytes(kMaxRequestBytes));
  if (!geometry_.is_paged() && is_past_largest_allocation(*device_, bytes))
    bytes = device_->info().largest_allocation_bytes;
  bytes = round_down(bytes, std::max(geometry_.page_bytes, geometry_.block_alignment));
  // One shard's holes are of no use to another's streams.
  if (shards_.count() > 1) return bytes;
  return shards_.first().with([&](const Books& books) {
    const auto hole_in = [&](ArenaKind kind) {
      const Arena* const arena = books.plain_arena(kind);
      return arena != nullptr ? arena->a_large_free_block() : 0;
    };
    return std::max({bytes, hole_in(ArenaKind::kLarge),
                     std::min(hole_in(ArenaKind::kSmall), geometry_.largest_small_block())});
  });
}

void Pool::reset_peaks() noexcept {
  shards_.reset_peaks();
  memory_use_.reset_peak();
}

Result<Snapshot> Pool::snapshot() const noexcept {
  return catching([&]() -> Result<Snapshot> {
    SNUGFIT_TRY(wait_for_copies());
    return engine_.with(
        [&](const Engine& engine) { return take_snapshot(shards_, engine.memory(), stats()); });
  });
}

Status Pool::check_invariants() const noexcept {
  return catching([&] {
    return engine_.with([&](const Engine& engine) { return audit(shards_, engine.memory()); });
  });
}

}  // namespace detail

Result<std::shared_ptr<BfcAllocator>> BfcAllocator::create(std::shared_ptr<Device> device,
                                                           const PoolOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<BfcAllocator>> {
    SNUGFIT_TRY(detail::check_pool_options(options));
    const auto budget = detail::resolve_limit(options.limit, device);
    if (!budget) return budget.error();
    auto memory = std::make_unique<detail::Memory>(device, *budget);
    std::string fallback_reason;
    if (options.mode != PoolMode::kRegions) {
      const Status reserved = memory->reserve_addresses(options);
      if (!reserved && options.mode == PoolMode::kPages) return reserved.error();
      if (!reserved) fallback_reason = reserved.error().message();
    }
    auto pool = detail::make_shared_allocator<detail::Pool>(
        std::move(device), *budget, std::move(memory), options, std::move(fallback_reason));
    SNUGFIT_TRY(pool->start());
    return pool;
  });
}

}  // namespace snugfit
