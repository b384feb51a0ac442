#pragma once

#include "allocator/pool/books/shards.hpp"
#include "allocator/pool/memory/address_space.hpp"
#include "allocator/pool/memory/memory.hpp"

namespace snugfit::detail {

/// Gives arenas spans: addresses in a pool of pages, and otherwise regions.
class Growth {
 public:
  Growth(Shards& shards, Memory& memory, AddressSpace& addresses) noexcept
      : shards_(shards), memory_(memory), addresses_(addresses) {}

  /// Adds a span unless the arena has a gap of `bytes`. True if it did.
  bool widen(Shard& shard, ArenaId arena, std::size_t bytes);
  /// Adds a region of `needed` bytes or more, for `stream`.
  Outcome add_region(Shard& shard, ArenaId arena, Timeline* stream, std::size_t needed);
  /// Puts `bytes` of whole pages after the last that the shard's large blocks have reached.
  Outcome extend(Shard& shard, std::size_t bytes, bool may_release);
  /// Takes the whole limit, or as much of it as the driver gives.
  Status preallocate();

 private:
  std::size_t supply_bytes(std::size_t needed);
  Outcome back_pedal(Shard& shard, ArenaId arena, Timeline* stream, std::size_t wanted,
                     std::size_t needed);

  Shards& shards_;
  Memory& memory_;
  AddressSpace& addresses_;
};

}  // namespace snugfit::detail
