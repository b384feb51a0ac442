#pragma once

#include <array>
#include <functional>
#include <set>

#include "allocator/pool/books/arena.hpp"
#include "allocator/pool/books/live_blocks.hpp"
#include "allocator/pool/books/views.hpp"
#include "allocator/pool/poison.hpp"
#include "allocator/pool/policy/views.hpp"
#include "core/current_tag.hpp"

namespace snugfit::detail {

inline constexpr unsigned kMostShards = 16;

/// An announced capture that is on.
struct Capture {
  bool has_stream(const Timeline* timeline) const noexcept {
    return std::any_of(streams.begin(), streams.end(),
                       [&](const auto& stream) { return stream.get() == timeline; });
  }

  Group graph{};
  std::vector<std::shared_ptr<Timeline>> streams{};
  /// Each shard's last block id when it began.
  std::array<std::uint64_t, kMostShards> last_older_ids{};
};

/// Never changed, only replaced, so that all shards share one list.
using CaptureList = std::shared_ptr<const std::vector<Capture>>;

/// Whole handles, or a region, that no live block or graph touches.
struct Idle {
  unsigned shard = 0;
  ArenaId arena;
  Range range;
  NodeId first = kNoNode;  ///< The node that held its first byte when it was found.
  bool is_parked = false;
  Waits waits{};
};

/// Gives the handle or region that holds an address.
using ExtentAt = std::function<Range(Address)>;

/// A place in a view, whose bytes are set aside at home.
struct ViewClaim {
  Range block;
  std::vector<Claim> pieces{};
  Waits waits{};  ///< The unfinished work on them all, one entry a timeline.
};

/// The frees that the engine wants to hear of.
struct Alarm {
  std::size_t floor_bytes = 0;       ///< Those that leave fewer live bytes.
  std::uint64_t frees = UINT64_MAX;  ///< Any, once there have been so many more.
};

/// How a slow free went.
struct Freed {
  std::size_t size = 0;
  bool is_in_a_lane = false;
  bool sets_off_the_alarm = false;
};

/// Everything under one shard's lock: which bytes are live, free or set aside. It makes no driver
/// call, and knows of handles only what it is told.
class Books {
 public:
  Books(unsigned index, const Geometry& geometry, Poisoner poisoner);
  Books(const Books&) = delete;
  Books& operator=(const Books&) = delete;

  // The warm path. Each gives 0 or false, and changes nothing, if the slow path is needed.

  [[gnu::always_inline]] Address try_allocate(std::uint32_t slot, std::size_t bytes,
                                              const Tag& tag) noexcept {
    if (slot != last_slot_) [[unlikely]]
      turn_to(slot);
    const std::size_t size = size_of(bytes);
    const std::uint32_t tag_id = effective_tag_id(tag);
    Lane* const lane = last_routes_[size > largest_small_block_];
    if (lane == nullptr || !nodes_.has_spare() || !live_.tags().can_count(tag_id)) [[unlikely]]
      return 0;
    const NodeId id = nodes_.find(lane->set, size);
    if (id == kNoNode) [[unlikely]]
      return 0;
    const NodeId block = nodes_.take_front(lane->set, id, size);
    return live_.add(nodes_, block, bytes, tag_id);
  }

  /// After try_allocate() has found nothing.
  Address try_allocate_from_others(std::uint32_t slot, std::size_t bytes, const Tag& tag) noexcept;

  /// `timeline` is the stream's, or null for none on a device that has no default stream.
  [[gnu::always_inline]] bool try_free(Address address, const Timeline* timeline,
                                       bool small_only) noexcept {
    NodeId& link = live_.link_to(nodes_, address);
    const Node& node = nodes_[link];
    const bool too_large = small_only && node.size > largest_small_block_;
    if (node.state != kLive || is_watched(node) || too_large) [[unlikely]]
      return false;
    Lane& lane = nodes_.lane_of(link);
    if (timeline != lane.timeline.get() && (timeline != nullptr || lane.needs_its_stream_named))
        [[unlikely]]
      return false;
    // Queued work may still touch a block that is freed on a stream.
    if (!lane.timeline) poisoner_.forbid(address, node.size);
    free_into(lane, link, lane.latest_stamp = *lane.clock);
    return true;
  }

  /// The timeline of the lane that try_allocate() would use, or null.
  Timeline* timeline_of_route(std::uint32_t slot, std::size_t bytes) const noexcept {
    const Lane* const lane = route(slot, size_of(bytes));
    return lane != nullptr ? lane->timeline.get() : nullptr;
  }
  /// The two halves of a free whose stamp takes a driver call.
  std::shared_ptr<Timeline> timeline_of_plain_block(Address address) const noexcept {
    const NodeId id = live_.find(nodes_, address);
    const bool is_plain = nodes_[id].state == kLive && !is_watched(nodes_[id]);
    return is_plain ? nodes_.lane_of(id).timeline : nullptr;
  }
  [[gnu::always_inline]] bool try_free_at(Address address, const Timeline& timeline,
                                          Stamp stamp) noexcept {
    NodeId& link = live_.link_to(nodes_, address);
    if (nodes_[link].state != kLive || is_watched(nodes_[link])) return false;
    Lane& lane = nodes_.lane_of(link);
    if (lane.timeline.get() != &timeline) return false;
    lane.latest_stamp = std::max(lane.latest_stamp, stamp);
    free_into(lane, link, stamp);
    return true;
  }

  /// Counts a wait for the lock. True once streams collide so often that this one should move.
  bool note_collision(std::uint32_t slot) noexcept;
  /// While no shard's live bytes pass its share of the peak, the pool has no new one.
  bool is_past_its_share() const noexcept { return live_.bytes() > share_of_peak_; }
  void set_room_below_peak(std::size_t bytes) noexcept { share_of_peak_ = live_.bytes() + bytes; }
  void forget_largest() noexcept { live_.forget_largest(); }

  // Requests

  /// A request on the slow path holds its tag, so that handing its block out cannot fail.
  TagCounts& tags() noexcept { return live_.tags(); }
  void fit_table() { live_.fit_table(nodes_); }
  Result<ArenaId> arena_for(const Request& request) const;
  /// Makes it if need be. Its group must exist.
  Arena& arena(ArenaId id);
  /// Serves a request from its own lane, or gives 0.
  Address allocate_in_lane(ArenaId id, const Request& request);
  /// Lets the stream's next plain request of this size take the warm path.
  void remember_route(ArenaId id, const Request& request);
  void forget_routes() noexcept {
    routes_.clear();
    route_count_ = 0;
    last_routes_ = {};
  }
  /// Whether a request that could do without may read the whole arena, and all idle memory. Such
  /// searches are paid for by other calls, so that each of those costs only a constant more.
  bool pay_for_whole_search(ArenaId id, const Request& request);
  /// Claims the request's own address, if all there is free.
  std::optional<Claim> claim_address(ArenaId id, const Request& request);
  /// Makes a claim the request's block. Its lane must exist.
  void hand_out(const Claim& claim, const Request& request) noexcept;
  void put_back(const Claim& claim) noexcept { arena(claim.arena).put_back(claim); }

  // Blocks that change their size: resize.cpp

  SeenBlock see(NodeId id) const noexcept;
  /// Fails if the block has changed since, or is asleep.
  Result<NodeId> find_again(const SeenBlock& block) const;
  /// Grows the request's block if its own lane allows.
  Result<bool> grow_in_lane(const Request& request);
  /// Sets aside what the request's block would grow into. None if its padding will do.
  Result<std::optional<Claim>> claim_extension(const Request& request);
  /// After a failure the claim has been put back.
  Status extend(const std::optional<Claim>& claim, const Request& request) noexcept;
  /// Frees all but the block's first `bytes`. For one in a view, `homes` is where the rest lies.
  Freed shrink(NodeId id, std::size_t bytes, const Waits& waits, std::span<const Range> homes);
  std::size_t size_after_resize(NodeId id, std::size_t bytes) const noexcept;
  /// A growable block of no bytes.
  void hand_out_empty(ArenaId id, Address address, const Request& request);

  /// Hides a block from all other calls while its pages move, until one of the next two.
  void begin_move(NodeId id);
  void cancel_move() noexcept;
  /// Frees it, and leaves a gap where the pages were.
  LiveBlocks::UserRecord end_move(Range moved) noexcept;
  void adopt_users(Address block, LiveBlocks::UserRecord users) noexcept {
    live_.adopt_users(find_live(block), std::move(users));
  }

  // Views, which only blocks of no group have: stitched.cpp

  Views& views() noexcept { return views_; }
  /// Sets the survey's nodes and runs to the larger free blocks that the request may use, by
  /// address.
  void list_free_memory(const Request& request, Depth depth, Survey& survey);
  /// The pieces lie in the survey, which was made under the same hold of the lock.
  ViewClaim claim_in_view(const Survey& survey, std::span<const Alias> pieces,
                          const Request& request);
  void hand_out(const ViewClaim& claim, const Request& request) noexcept;
  void put_back(const ViewClaim& claim) noexcept;

  // Rounds, each of which ends when the live bytes return to their trough, or to 0: rewind.cpp

  void note_the_limit() noexcept;
  void note_unfinished_work() noexcept { round_.met_unfinished_work = true; }
  /// Until rewind() has been called, every request needs the engine.
  bool is_due_to_rewind() const noexcept { return is_due_to_rewind_; }
  void rewind();
  /// Makes free blocks of all that the arenas hide.
  void reveal_memory();

  // Live blocks

  NodeId find_live(Address address) const noexcept {
    const NodeId id = live_.find(nodes_, address);
    return id != moving_ ? id : kNoNode;
  }
  /// Adds a user, unless the block's lane says as much already.
  void declare_use(NodeId id, const PendingWork& use);
  Freed free(NodeId id, const Waits& waits);
  /// Frees take the slow path while someone waits for one.
  void set_waiters(int count) noexcept {
    waiters_ = count;
    watched_below_ = waiters_ > 0 || !captures_->empty() ? SIZE_MAX : floor_bytes_;
  }
  /// So do those that set this off.
  void set_alarm(const Alarm& alarm) noexcept {
    floor_bytes_ = alarm.floor_bytes;
    watched_from_ = live_.frees() + std::min(alarm.frees, UINT64_MAX - live_.frees());
    set_waiters(waiters_);
  }
  /// Whether the block's bytes may lie in a saved copy that no graph needs.
  bool is_asleep_alone(NodeId id) const noexcept {
    return arena_of(id).group().is_asleep && !arena_of(id).group().is_graph;
  }
  int waiters() const noexcept { return waiters_; }

  // Groups and captures

  void add_group(Group group) { groups_.try_emplace(group); }
  /// Fails unless the group is there and not released.
  Result<GroupState> group_state(Group group) const;
  /// Blocks that fall asleep are freed by the slow path from then on.
  void set_group_state(Group group, const GroupState& state) noexcept;
  void for_each_live_in(Group group, const std::function<void(Range)>& visit) const noexcept;
  /// The live bytes of the groups that are asleep.
  std::size_t sleeping_bytes() const noexcept { return sleeping_bytes_; }
  bool has_group(Group group) const noexcept { return groups_.contains(group); }
  /// Removes a released group if it has no memory left, and returns its spans.
  std::optional<std::vector<Range>> remove_if_empty(Group group);
  /// The caller holds the old list, so that no timeline dies here.
  void set_captures(CaptureList captures) noexcept;
  const CaptureList& captures() const noexcept { return captures_; }
  const Capture* capture_of(const Timeline* timeline) const noexcept;
  /// The graphs that would keep the block if it were freed now will do so whenever it is.
  void promise_to_captures(NodeId id, const Waits& users);
  /// Makes the blocks that are kept for a graph wait for `work` too.
  void add_wait_to_kept(Group graph, const PendingWork& work);
  void stop_keeping(Group graph) noexcept;

  // Idle memory: idle.cpp

  /// Adds idle memory until there is `bytes` of it to choose from, or all that there is. Only a
  /// whole search goes on past pending memory for what has finished.
  void find_idle(std::size_t bytes, Depth depth, const ExtentAt& extent_at,
                 std::vector<Idle>& found);
  /// Adds all of one group's, and returns how many nodes that took reading.
  std::size_t find_idle_in(Group group, const ExtentAt& extent_at, std::vector<Idle>& found) const;
  /// Adds the finished handles in the largest free blocks that growable ones have left.
  void find_left_pages(const ExtentAt& extent_at, std::vector<Idle>& found);
  /// Claims part of what was found, unless it has been used since. Parts go in address order.
  std::optional<Claim> claim_idle(const Idle& idle, Range part);
  void defer_idle(const Idle& idle);

  // Housekeeping

  bool has_many_new_lanes() const noexcept;
  void remove_spent_lanes();
  void change_arenas(const std::function<void(Arena&)>& change) {
    for_each_arena([&](const Arena& each) { change(arena(each.id())); });
  }
  Litter& litter() noexcept { return nodes_.litter(); }

  // Reading

  unsigned index() const noexcept { return index_; }
  const Nodes& nodes() const noexcept { return nodes_; }
  const LiveBlocks& live() const noexcept { return live_; }
  Arena& arena_of(NodeId id) const noexcept { return *nodes_.lane_of(id).arena; }
  /// Null unless it has been made.
  const Arena* plain_arena(ArenaKind kind) const noexcept {
    return plain_arenas()[static_cast<std::size_t>(kind)].get();
  }
  /// Visits the arenas of one group, or of all.
  void for_each_arena(const std::function<void(const Arena&)>& visit,
                      std::optional<Group> only = {}) const;

 private:
  using Routes = std::array<Lane*, 2>;  // A stream's small lane, then its large one.

  struct GroupBooks {
    GroupState state;
    std::array<std::unique_ptr<Arena>, 4> arenas;  // By kind.
  };

  struct Trough {
    std::uint64_t calls_before = 0;  ///< It was last reached.
    std::uint64_t patience = 0;      ///< In calls, for it to be reached again.
  };
  struct Round {
    std::uint64_t calls_before = 0;
    bool met_the_limit = false;
    bool met_unfinished_work = false;
  };

  std::size_t size_of(std::size_t bytes) const noexcept {
    return (bytes + alignment_mask_) & ~alignment_mask_;
  }
  bool is_watched(const Node& block) const noexcept {
    return live_.bytes() - LiveBlocks::requested_bytes(block) < watched_below_ ||
           live_.frees() >= watched_from_;
  }
  void turn_to(std::uint32_t slot) noexcept {
    last_slot_ = slot;
    last_routes_ = slot < route_count_ ? routes_[slot] : Routes{};
  }
  Lane* route(std::uint32_t slot, std::size_t size) const noexcept {
    return slot < route_count_ ? routes_[slot][size > largest_small_block_] : nullptr;
  }
  [[gnu::always_inline]] void free_into(Lane& lane, NodeId& link, Stamp stamp) noexcept {
    Arena::give(nodes_, lane, live_.remove(nodes_, link), stamp);
    if (live_.bytes() <= trough_bytes_) [[unlikely]]
      reach_trough();
  }
  const std::array<std::unique_ptr<Arena>, 4>& plain_arenas() const noexcept {
    return groups_.begin()->second.arenas;
  }
  bool has_several_takers() const noexcept;
  void reach_trough() noexcept;
  std::int64_t search_credit() const noexcept;
  /// What prepare_free() has set up for its pieces.
  struct PreparedFree {
    std::multimap<Group, NodeId> kept;
    std::multimap<Group, Address> kept_in_view;
  };
  PreparedFree prepare_free(NodeId block, std::span<const NodeId> pieces, const Waits& waits);
  Freed finish_free(Range range, std::span<const NodeId> pieces, const Waits& waits,
                    PreparedFree& prepared) noexcept;
  std::vector<NodeId> cut_pieces(Stitched& stitched, std::span<const Range> homes);
  void make_live(Arena& home, NodeId id, const Request& request) noexcept;
  void note_resize(NodeId id, const SeenBlock& old, std::size_t bytes) noexcept;
  void leave_span(Arena& home, Range block) noexcept;
  void declare_resizer(NodeId id, const Request& request);
  std::vector<Group> graphs_that_keep(NodeId id, const Waits& waits) const;
  void remove_stitched(Address address) noexcept;

  // What the warm path reads comes first.
  std::size_t watched_below_ = 0;            // Live bytes.
  std::uint64_t watched_from_ = UINT64_MAX;  // Frees.
  const Poisoner poisoner_;
  std::uint32_t last_slot_ = 0;
  std::uint32_t route_count_ = 0;
  const std::size_t largest_small_block_;
  const std::size_t alignment_mask_;
  std::size_t share_of_peak_ = 0;
  std::size_t trough_bytes_ = 0;  // The fewest since the limit was met.
  /// A copy of the last slot's, which a request reaches in one load rather than four in a chain.
  Routes last_routes_{};
  std::vector<Routes> routes_;  // By timeline slot, and 0 for no stream.
  LiveBlocks live_;
  Nodes nodes_;

  const unsigned index_;
  const Geometry geometry_;
  std::map<Group, GroupBooks> groups_;  // Blocks of no group are under Group{}.
  CaptureList captures_;
  std::multimap<Group, NodeId> kept_for_graphs_;
  std::multimap<Group, Address> kept_in_views_;
  std::set<std::pair<NodeId, Group>> promised_;  // Live blocks.
  Views views_{nodes_.litter()};
  Round round_;
  Trough trough_;
  bool is_due_to_rewind_ = false;
  int waiters_ = 0;
  std::size_t floor_bytes_ = 0;
  unsigned collisions_ = 0;
  std::uint64_t first_collision_id_ = 0;
  std::size_t lanes_after_last_look_ = 0;
  std::int64_t search_debt_ = 0;
  Address last_chosen_address_ = 0;
  std::size_t sleeping_bytes_ = 0;
  NodeId moving_ = kNoNode;
  NodeId nodes_for_the_move_ = kNoNode;  // Two, out of the warm path's reach.
};

}  // namespace snugfit::detail
