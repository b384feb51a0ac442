#pragma once

#include "allocator/escalation.hpp"
#include "allocator/pool/books/shards.hpp"
#include "allocator/pool/memory/memory.hpp"

// Reading the pool. Nothing here changes it, and each function takes the shards' locks itself.
namespace snugfit::detail {

BlockInfo describe(const Books& books, NodeId id);

/// Visits every block that has memory, at the address in use, and the live ones of sleeping groups.
void for_each_block(const Shards& shards,
                    const std::function<void(const Books&, const Arena&, NodeId)>& visit);

Stats read_stats(const Shards& shards, const MemoryUse& use, const Budget& budget,
                 const Escalation& escalation) noexcept;
std::vector<Holder> list_holders(const Shards& shards);
Snapshot take_snapshot(const Shards& shards, const Memory& memory, const Stats& stats);

/// Counts the books again, and holds them against the memory.
Status audit(const Shards& shards, const Memory& memory);

/// Why `pointer` is not the start of a live block.
Error explain_misuse(const Allocator& pool, const Shards& shards, const Geometry& geometry,
                     const void* pointer);

/// What the pool does with its memory.
struct Holdings {
  Tenant tenant;
  std::size_t stuck_bytes = 0;  ///< Pending, behind work that nobody can wait for.
  std::size_t pinned_by_large_handles = 0;
};

Holdings count_holdings(const Shards& shards, const Memory& memory, bool during_a_capture);

}  // namespace snugfit::detail
