#include "allocator/pool/pool.hpp"

#include <algorithm>
#include <thread>

#include "allocator/pool/diagnosis.hpp"
#include "allocator/pool/groups.hpp"
#include "allocator/pool/growth.hpp"
#include "allocator/pool/handle_policy.hpp"
#include "allocator/pool/inspect.hpp"
#include "allocator/pool/peak.hpp"
#include "allocator/pool/queued_work.hpp"
#include "allocator/pool/sleep.hpp"
#include "allocator/request.hpp"
#include "core/status.hpp"

namespace snugfit {
namespace detail {
namespace {

// Addresses are cheap, and with many to spare a request always finds a long enough run.
constexpr std::size_t kAddressesPerByte = 16;
constexpr std::size_t kFewestAddressesPerByte = 4;
constexpr std::size_t kSmallestReservation = 16 * kGiB;
constexpr std::size_t kLargestReservation = kMaxRequestBytes / 4;

Status check_options(const PoolOptions& options) {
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
           const PoolOptions& options)
    : state_(device, budget, options.captures),
      device_(std::move(device)),
      budget_(std::move(budget)),
      options_(options),
      releaser_(state_, options) {
  for (auto& home : homes_) home = &state_.main;
}

Status Pool::reserve_addresses() {
  const DeviceInfo& info = device_->info();
  if (info.page_bytes == 0) {
    return Error(ErrorCode::kUnsupported, "device " + info.name + " cannot map pages");
  }
  const std::size_t page =
      round_up(std::max(options_.smallest_handle_bytes, info.page_bytes), info.page_bytes);
  std::size_t limit = std::min(budget_->limit_bytes(), kLargestReservation);
  if (info.total_bytes != 0) limit = std::min(limit, info.total_bytes);
  if (limit < page && options_.mode == PoolMode::kAuto) {
    return Error(ErrorCode::kUnsupported,
                 "the limit is less than one page of " + format_bytes(page));
  }
  // The limit may be raised later, up to the whole device.
  std::size_t bytes = std::min(
      std::max({kAddressesPerByte * limit, 2 * std::min(info.total_bytes, kLargestReservation),
                kSmallestReservation, 64 * page}),
      kLargestReservation);
  const std::size_t factor = options_.mode == PoolMode::kPages ? 2 : kFewestAddressesPerByte;
  const std::size_t fewest = round_up(std::min(factor * std::max(limit, page), bytes), page);
  for (;; bytes /= 2) {
    bytes = std::max(round_down(bytes, page), fewest);
    const Result<void*> base = state_.supply.reserve(bytes);
    if (base) {
      const Range reserved{to_address(*base), to_address(*base) + bytes};
      ScopeExit undo([&] { state_.supply.unreserve(reserved); });
      state_.addresses = AddressSpace(reserved, page);
      undo.dismiss();
      break;
    }
    if (bytes == fewest) {
      return Error(base.error().code(), "the driver refused to reserve " + format_bytes(bytes) +
                                            " of addresses: " + base.error().message());
    }
  }
  state_.page_bytes = page;
  state_.largest_small_block = page / 2;
  state_.largest_handle_bytes =
      std::max(page, options_.largest_handle_bytes != 0
                         ? round_up(options_.largest_handle_bytes, page)
                         : round_down(default_largest_handle(info, limit), page));
  state_.overhang_allowance = state_.largest_handle_bytes;
  return {};
}

Status Pool::start() {
  if (options_.mode != PoolMode::kRegions) {
    if (const Status reserved = reserve_addresses(); !reserved) {
      if (options_.mode == PoolMode::kPages) return reserved;
      fallback_reason_ = reserved.error().message();
    }
  }
  state_.main.plain = state_.main.add_arenas(state_.is_paged(), Group{});
  if (state_.is_paged()) {
    add_span(state_, *state_.main.plain.large, state_.page_bytes);
    update_allowance(state_, 0);
  }
  if (options_.preallocate) SNUGFIT_TRY(preallocate(state_));
  fork_hooks_.emplace(
      LockRank::kAllocator, this, [](void* pool) { static_cast<Pool*>(pool)->before_fork(); },
      [](void* pool) { static_cast<Pool*>(pool)->after_fork(false); },
      [](void* pool) { static_cast<Pool*>(pool)->after_fork(true); });
  pressure_ = device_->on_pressure([this](std::size_t bytes) { answer_pressure(bytes); });
  return releaser_.is_automatic() ? Status() : exclusively([&] { return releaser_.start(); });
}

Pool::~Pool() {
  pressure_.cancel();
  releaser_.stop();
  fork_hooks_.reset();
  Supply& supply = state_.supply;
  const ScopeExit write_off([&] { supply.write_off(); });
  if (lost_to_fork_) return;
  while (!state_.captures.empty()) (void)detail::end_capture(state_, state_.captures.back()->id);

  // Nothing is unmapped under running work, even now.
  const Status listed = catching([&] {
    for (const PendingWork& work : work_in(state_, [](const Arena&) { return true; }).waits) {
      (void)work.wait();
    }
    return Status();
  });
  if (!listed) (void)device_->synchronize();
  state_.for_each_arena([&](Arena& arena) {
    while (!arena.units.empty()) {
      Supply::UnitNode unit = arena.units.extract(arena.units.begin());
      const PhysicalHandle handle = unit.mapped().handle;
      if (!arena.is_paged()) {
        (void)supply.free_region(unit.key(), handle.bytes);
      } else if (!unit.mapped().asleep) {
        (void)supply.unmap(unit.key(), handle);
        supply.add_spare(std::move(unit));
      }
    }
  });
  (void)supply.release_spares(Shard::kNever);
  if (state_.is_paged()) supply.unreserve(state_.addresses.reserved());
}

Status Pool::usable() const { return lost_to_fork_ ? forked_error(*device_) : Status(); }

template <typename Body>
auto Pool::exclusively(Body&& body) const noexcept -> decltype(body()) {
  return catching([&]() -> decltype(body()) {
    SNUGFIT_TRY(usable());
    const std::lock_guard lock(state_.mutex);
    return body();
  });
}

void Pool::before_fork() noexcept {
  state_.mutex.lock();
  state_.for_each_shard([](Shard& shard) { shard.lock.lock(); });
}

void Pool::after_fork(bool in_child) noexcept {
  if (in_child) {
    lost_to_fork_ = !device_->info().survives_fork;
    freed_.reset_in_child();
    releaser_.forget_thread_in_child();
    set_watchers(state_, static_cast<std::uint32_t>(state_.captures.size()));
    // The next request then takes the slow path, which refuses it or restarts the thread.
    state_.for_each_shard([](Shard& shard) { shard.forget_routes(); });
  }
  state_.for_each_shard([](Shard& shard) { shard.lock.unlock(); });
  state_.mutex.unlock();
}

void Pool::rehome(std::uint32_t slot) noexcept {
  // If this fails the stream only stays where it is.
  (void)exclusively([&]() -> Status {
    const unsigned count = state_.shard_count;
    const unsigned most = std::clamp(2 * std::thread::hardware_concurrency(), 2U, kMostShards);
    Shard* home = &state_.shard((home_of(slot).index + 1) % count);
    if (count < most) {
      auto shard = std::make_unique<Shard>(count);
      shard->plain = shard->add_arenas(true, Group{});
      shard->watchers = state_.watchers;
      home = state_.extra_shards.emplace_back(std::move(shard)).get();
      const std::lock_guard lock(state_.main.lock);
      state_.shards[count] = home;
      ++state_.shard_count;
    }
    homes_[slot % kHomes] = home;
    return {};
  });
}

Result<BlockInfo> Pool::block_info(const void* pointer) const noexcept {
  return catching([&]() -> Result<BlockInfo> {
    Shard& shard = owner_of(to_address(pointer));
    std::unique_lock lock(shard.lock);
    const NodeId id = shard.live.link_to(shard.blocks, to_address(pointer));
    if (id != kNoNode) return describe(shard, id);
    lock.unlock();
    return diagnose(*this, state_, pointer);
  });
}

Stats Pool::stats() const noexcept { return read_stats(state_); }

void Pool::reset_peaks() noexcept {
  const std::lock_guard lock(state_.mutex);
  const AllShardsLock shards(state_);
  reset_peak(state_);
  state_.for_each_shard([](Shard& shard) { shard.largest_allocation = 0; });
  state_.supply.peak_held_bytes = state_.supply.held_bytes.load();
}

Result<Snapshot> Pool::snapshot() const noexcept {
  return catching([&]() -> Result<Snapshot> { return take_snapshot(state_); });
}

Status Pool::check_invariants() const noexcept {
  return catching([&] {
    const std::lock_guard lock(state_.mutex);
    return audit(state_);
  });
}

Result<Group> Pool::create_group() noexcept {
  return exclusively([&]() -> Result<Group> { return detail::create_group(state_); });
}

Status Pool::release_group(Group group, const StreamRef& last_use) noexcept {
  return exclusively([&]() -> Status {
    const Result<PendingWork> work = state_.streams.work_on(last_use);
    return work ? detail::release_group(state_, group, *work) : work.error();
  });
}

Status Pool::sleep(Group group, SleepMode mode) noexcept {
  const Result<Waits> waits = exclusively([&] { return work_before_sleep(state_, group); });
  if (!waits) return waits.error();
  for (const PendingWork& work : *waits) SNUGFIT_TRY(work.wait());
  return exclusively([&] { return put_to_sleep(state_, group, mode); });
}

Status Pool::wake(Group group) noexcept {
  const Result<std::size_t> bytes = exclusively([&] { return bytes_to_wake(state_, group); });
  if (!bytes) return bytes.error();
  return catching([&] {
    return obtain(*bytes, kMinAlignment, true, false, [&] { return detail::wake(state_, group); });
  });
}

Status Pool::begin_capture(Group graph, const StreamRef& stream) noexcept {
  return exclusively([&]() -> Status {
    if (stream.is_none()) return Error(ErrorCode::kInvalidArgument, "a capture needs a stream");
    const auto timeline = state_.streams.timeline_of(stream);
    return timeline ? detail::begin_capture(state_, graph, *timeline) : timeline.error();
  });
}

Status Pool::end_capture(Group graph) noexcept {
  return exclusively([&] { return detail::end_capture(state_, graph); });
}

}  // namespace detail

Result<std::shared_ptr<BfcAllocator>> BfcAllocator::create(std::shared_ptr<Device> device,
                                                           const PoolOptions& options) noexcept {
  return detail::catching([&]() -> Result<std::shared_ptr<BfcAllocator>> {
    SNUGFIT_TRY(detail::check_options(options));
    auto budget = detail::resolve_limit(options.limit, device);
    if (!budget) return budget.error();
    auto pool = std::make_shared<detail::Pool>(std::move(device), *std::move(budget), options);
    SNUGFIT_TRY(pool->start());
    return pool;
  });
}

}  // namespace snugfit
