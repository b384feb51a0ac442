#pragma once

#include <optional>

#include "allocator/escalation.hpp"
#include "allocator/pool/engine/releaser.hpp"
#include "allocator/pool/inspect/inspect.hpp"
#include "allocator/request.hpp"

namespace snugfit::detail {

/// The public face of the pool, which owns its parts and takes their locks.
///   warm_path.cpp  a plain request or free that its stream's own lane can serve
///   bare_path.cpp  the same on a bare handle
///   slow_path.cpp  any other request or free
///   resize.cpp     a live block grows, shrinks or moves
///   explanation.cpp  why a request was refused
///   group_calls.cpp  groups, their sleep, and captures
///   pool.cpp       the rest
class Pool final : public BfcAllocator {
 public:
  Pool(std::shared_ptr<Device> device, std::shared_ptr<Budget> budget,
       std::unique_ptr<Memory> memory, PoolOptions options, std::string fallback_reason);
  Status start();

  Status record_use(void* pointer, const StreamRef& stream) noexcept override;
  const std::string& name() const noexcept override { return options_.name; }
  const std::shared_ptr<Device>& device() const noexcept override { return device_; }
  const std::shared_ptr<Budget>& budget() const noexcept override { return budget_; }
  Result<BlockInfo> block_info(const void* pointer) const noexcept override;
  Stats stats() const noexcept override;
  Result<std::vector<Holder>> holders() const noexcept override;
  std::size_t available_bytes() const noexcept override;
  Subscription on_pressure(CacheCallback callback) override {
    return escalation_.on_pressure(std::move(callback));
  }
  Subscription on_failure(FailureObserver observer) override {
    return escalation_.on_failure(std::move(observer));
  }
  void reset_peaks() noexcept override;
  Result<Snapshot> snapshot() const noexcept override;
  Status check_invariants() const noexcept override;

  PoolMode mode() const noexcept override {
    return geometry_.is_paged() ? PoolMode::kPages : PoolMode::kRegions;
  }
  const std::string& fallback_reason() const noexcept override { return fallback_reason_; }
  Result<Group> create_group() noexcept override;
  Status release_group(Group group, const StreamRef& last_use) noexcept override;
  Status sleep(Group group, SleepMode mode) noexcept override;
  Status check_sleep(Group group) noexcept override;
  Status wake(Group group) noexcept override;
  Result<bool> is_asleep(Group group) const noexcept override;
  Status begin_capture(Group graph, const StreamRef& stream) noexcept override;
  Status end_capture(Group graph) noexcept override;
  Status keep_in_place(Group group, bool kept) noexcept override;
  Subscription on_group_change(GroupObserver observer) override;

 private:
  Status tell_if_made(Group group, GroupChange change, Status made) noexcept;
  void tell(Group group, GroupChange change, const OutOfMemoryReport* why = nullptr) noexcept;
  /// Fails if the group cannot sleep.
  Result<Waits> work_before_sleep(Group group) noexcept;

  /// What a request or a wake must find.
  struct Need {
    std::size_t bytes = 0;
    std::size_t alignment = kMinAlignment;
    bool is_plain = false;       ///< A region of its own, even in a pool of pages.
    std::size_t kept_bytes = 0;  ///< Of a block that grows, which are not among `bytes`.
  };

  /// A live block that is awake.
  struct Resizable {
    BlockInfo info;
    SeenBlock seen;
    Waits users;
    std::shared_ptr<Timeline> own_stream;
    ArenaKind kind = ArenaKind::kLarge;
    bool is_graphs = false;
    bool is_stitched = false;
  };

  Result<void*> do_allocate(std::size_t bytes, const AllocationOptions& options) noexcept override;
  Status do_deallocate(void* pointer, const StreamRef& stream) noexcept override;
  Status do_resize(void* pointer, std::size_t bytes,
                   const ResizeOptions& options) noexcept override;
  Result<void*> do_reallocate(void* pointer, std::size_t bytes,
                              std::size_t alignment) noexcept override;
  Result<std::size_t> do_trim(const TrimOptions& options) noexcept override;

  Result<void*> allocate_in_slot(std::uint32_t slot, std::size_t bytes,
                                 const AllocationOptions& options) noexcept;
  Result<void*> allocate_after_a_look(std::size_t bytes, const AllocationOptions& options) noexcept;
  Result<void*> allocate_on_bare(std::size_t bytes, const AllocationOptions& options) noexcept;
  Result<void*> allocate_from_other_lanes(Shard& shard, std::uint32_t slot, std::size_t bytes,
                                          const AllocationOptions& options) noexcept;
  Result<void*> allocate_after_a_collision(Shard& shard, std::uint32_t slot, std::size_t bytes,
                                           const AllocationOptions& options) noexcept;
  void* hand_over(Address address, std::size_t bytes, bool may_be_a_peak) noexcept {
    if (may_be_a_peak) [[unlikely]]
      shards_.totals();
    poisoner_.allow(address, bytes);
    return to_pointer(address);
  }
  Status deallocate_in_lane(void* pointer, const StreamRef& stream, const Timeline* timeline,
                            bool small_only) noexcept;
  std::atomic<std::uint32_t>& slot_of_bare(NativeStream native) noexcept {
    return bare_slots_[to_address(native) * 0x9e3779b97f4a7c15 >> 56];
  }
  Status deallocate_on_bare(void* pointer, const StreamRef& stream) noexcept;
  Status deallocate_after_a_look(void* pointer, const StreamRef& stream) noexcept;
  /// Once half the limit is held, growth can no longer stand in for memory that is not known to be
  /// finished, and a stream that has begun a capture can no longer be asked.
  bool fences_large_frees() const noexcept {
    return streams_.may_meet_captures() && budget_->used_bytes() > reach_bytes() / 2;
  }

  Result<void*> allocate_slowly(std::size_t bytes, const AllocationOptions& options) noexcept;
  Status check_options(std::size_t bytes, const AllocationOptions& options) const;
  Request make_request(std::size_t bytes, const AllocationOptions& options,
                       const CallStream& stream) const noexcept;
  static Urgency urgency_of(const Request& request, bool retries) noexcept;
  /// The last steps of a request that has its bytes.
  void* finish_request(Address address, const Request& request, const StreamRef& named,
                       const CallStream& stream) noexcept;
  Shard& shard_for(const Request& request) noexcept;
  Result<Address> allocate_in_lane(Books& books, const Request& request) const;
  Status deallocate_slowly(void* pointer, const StreamRef& stream) noexcept;
  Result<Freed> free_in_books(void* pointer, const Waits& waits);
  /// For a PutOffFree.
  Status promise_to_graphs(void* pointer, const StreamRef& stream);
  void after_a_free(const Freed& freed, const Waits& waits) noexcept;
  /// Runs `body(books, node)` on a live block under its shard's lock, or names the misuse.
  template <typename Body>
  Status with_live_block(const void* pointer, Body&& body) const;

  Result<Resizable> find_resizable(void* pointer) const;
  /// Unless it `escalates`, a pool that is full says only that there is no room in place.
  Status grow(const Resizable& block, std::size_t bytes, const ResizeOptions& options,
              bool escalates);
  Status shrink(const Resizable& block, std::size_t bytes, const StreamRef& stream);
  Result<void*> remap(const Resizable& block, std::size_t bytes);

  Outcome try_once(const std::function<Outcome(Engine&)>& attempt);
  /// Repeats `attempt` as far as the escalation goes, and explains a failure.
  Result<Address> obtain(const Need& need, Urgency urgency,
                         const std::function<Outcome(Engine&)>& attempt);
  Holdings holdings() const;
  Usage usage() const noexcept;
  IdleBytes idle_bytes(std::size_t enough) const noexcept;
  Error explain_refusal(const Need& need, const Urgency& urgency, const Refused& refused) const;
  Result<std::size_t> give_back(std::size_t bytes, bool wait);
  void move_stream(std::uint32_t slot) noexcept;

  std::size_t reach_bytes() const noexcept {
    return cap_to_device_size(*device_, budget_->limit_bytes());
  }
  Status usable() const { return lost_to_fork_ ? forked_error(*device_) : Status(); }
  /// A sleep or a wake holds the engine's lock for long, and no wait for a lock can be interrupted.
  Status wait_for_copies() const noexcept;
  template <typename Body>
  auto while_copying(Body&& body) -> decltype(body());
  /// Runs `body(engine)` under its lock, with errors for an exhausted heap and a forked child.
  template <typename Body>
  auto exclusively(Body&& body) noexcept -> decltype(body(std::declval<Engine&>()));
  void before_fork() noexcept SNUGFIT_UNCHECKED_LOCKS;
  void after_fork_in_parent() noexcept SNUGFIT_UNCHECKED_LOCKS;
  void after_fork_in_child() noexcept SNUGFIT_UNCHECKED_LOCKS;

  const Geometry geometry_;
  const Poisoner poisoner_;
  MemoryUse& memory_use_;
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Budget> budget_;
  const PoolOptions options_;
  const std::string fallback_reason_;
  bool lost_to_fork_ = false;
  std::atomic<bool> is_copying_{false};
  StreamTracker streams_;
  Shards shards_;
  /// By a hash of a bare handle, the slot that its timeline last had. It is only a guess.
  std::array<std::atomic<std::uint32_t>, 256> bare_slots_{};
  mutable Guarded<Engine> engine_;  // Counting its idle memory polls.
  Escalation escalation_;
  const std::shared_ptr<CallbackList<GroupObserver>> group_observers_ =
      std::make_shared<CallbackList<GroupObserver>>();
  // These call in from other threads, so they are the first to go.
  std::optional<ForkHooks> fork_hooks_;
  Releaser releaser_;
  Subscription pressure_;
  Subscription tenancy_;
};

template <typename Body>
auto Pool::exclusively(Body&& body) noexcept -> decltype(body(std::declval<Engine&>())) {
  return catching([&]() -> decltype(body(std::declval<Engine&>())) {
    SNUGFIT_TRY(usable());
    SNUGFIT_TRY(wait_for_copies());
    return engine_.with(body);
  });
}

template <typename Body>
Status Pool::with_live_block(const void* pointer, Body&& body) const {
  const bool found = shards_.owner_of(to_address(pointer)).change([&](Books& books) {
    const NodeId id = books.find_live(to_address(pointer));
    if (id != kNoNode) body(books, id);
    return id != kNoNode;
  });
  return found ? Status() : explain_misuse(*this, shards_, geometry_, pointer);
}

}  // namespace snugfit::detail
