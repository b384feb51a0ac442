#pragma once

#include <vector>

#include "allocator/pool/shard.hpp"

namespace snugfit::detail {

/// Sets a range of freed nodes aside, so that the driver can be called about it without the
/// shard's lock. Unless it is ended, its destructor puts everything back as it was.
///
/// Make it under the shard's lock; its other functions, and its destructor, take that lock.
class Claim {
 public:
  /// `first` holds the start of the range.
  Claim(Arena& arena, NodeId first, Range range);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  /// The unbacked parts.
  const std::vector<Range>& gaps() const noexcept { return gaps_; }
  /// The unfinished work on the rest, one entry a stream.
  const Waits& waits() const noexcept { return waits_; }

  /// The gaps now have `units`, and `lane`'s stream is ordered after the waits: makes `block` live.
  void end_as_block(Units& units, Lane& lane, Range block, std::size_t bytes, std::uint32_t tag);
  /// The range is backed and its work has finished: frees it into `lane`.
  void end_in(Lane& lane) noexcept;
  /// The range is one unit, whose memory has gone: removes it from the arena and returns it.
  Units::node_type end_as_hole() noexcept;

 private:
  void put_back(NodeId id) noexcept;
  void take_stretch(NodeId next, Lane& lane) noexcept;

  Arena& arena_;
  Shard& shard_;
  Range range_;
  std::vector<NodeId> pieces_;
  std::vector<Range> gaps_;
  Waits waits_;
};

}  // namespace snugfit::detail
