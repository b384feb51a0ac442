#pragma once

#include "allocator/pool/engine/reclaimer.hpp"

namespace snugfit::detail {

/// Serves requests that no run of free memory fits, through views: addresses at which scattered
/// handles are mapped again, side by side. No handle leaves its home for that, so the host never
/// waits, and a view stays for the next step of the job.
class Stitcher {
 public:
  Stitcher(Shards& shards, Memory& memory, AddressSpace& addresses, Reclaimer& reclaimer) noexcept
      : shards_(shards), memory_(memory), addresses_(addresses), reclaimer_(reclaimer) {}

  /// One request, and how it may search.
  struct Search {
    Shard& shard;
    const Request& request;
    Depth depth;
  };

  /// Claims a place in a view that is mapped already.
  std::optional<ViewClaim> claim(const Search& search);
  /// Whether a stitch would serve the request if the pool grew by `new_bytes` first.
  bool would_do(const Search& search, std::size_t new_bytes);
  /// Maps what the request lacks, and claims its place. None if there is too little to map. It may
  /// drop idle views first, but an error changes nothing else.
  Result<std::optional<ViewClaim>> stitch(const Search& search);

 private:
  struct Plan {
    std::vector<Alias> added;
    std::vector<Alias> tail{};  ///< The free bytes before them.
    std::optional<Range> new_slot{};
  };

  template <typename FreeAliases>
  std::optional<ViewClaim> claim_among(const Search& search, FreeAliases free_aliases);
  std::vector<FreeHandle> free_handles(const Search& search);
  std::vector<Alias> free_aliases() const;
  std::vector<Alias> free_aliases(const Plan& plan) const;
  Plan extend_a_view(const Search& search, std::span<const FreeHandle> free);
  Plan start_a_view(const Search& search, std::span<const FreeHandle> free);

  Shards& shards_;
  Memory& memory_;
  AddressSpace& addresses_;
  Reclaimer& reclaimer_;
  std::uint64_t serial_ = 1;  // Of the next stitch.
  Survey survey_;             // The free memory that the last search saw.
};

}  // namespace snugfit::detail
