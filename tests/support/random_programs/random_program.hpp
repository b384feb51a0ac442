#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <set>
#include <string>

#include "snugfit/allocator.hpp"
#include "support/random_programs/choices.hpp"

// Link the library snugfit_random_programs, which needs no test framework.
namespace snugfit::test {

class GraphDriver;

struct ProgramOptions {
  std::size_t operations = 1000;
  /// The scale of the requests. 0 is a quarter of the allocator's limit, so that it is often met.
  std::size_t largest_block = 0;
  /// Stays near the limit with mostly large blocks, and seldom trims, so that a pool needs views
  /// and keeps them.
  bool crowded = false;
  /// The device has so few addresses that a refusal for want of them may be right.
  bool few_addresses = false;
  /// The allocator wraps a pool of pages, and so takes `max_bytes`.
  bool has_pages_inside = false;
  /// How many live at once, where the device has streams.
  std::size_t streams = 3;
  /// Also names the streams by their bare handles.
  bool bare_handles = true;
  /// Captures graphs with this. A simulated device needs none.
  GraphDriver* graphs = nullptr;
  /// Makes driver calls fail now and then. Only a simulated device can.
  bool device_failures = true;
  /// Operations between two audits of the snapshot and the invariants.
  std::size_t audit_interval = 16;
};

struct ProgramOutcome {
  /// The first broken property and the operations that led to it; empty if all held.
  std::string failure;
  std::uint64_t allocations = 0;
  std::uint64_t refusals = 0;  ///< Requests that rightly ran out of memory.
  std::set<OutOfMemoryCause> causes;
  std::uint64_t advice_followed = 0;
  std::uint64_t blocks_in_views = 0;
  std::uint64_t growths_up_to_max_bytes = 0;
  std::uint64_t growths_into_free_room = 0;
  std::uint64_t shrinks = 0;
  std::uint64_t shrinks_in_views = 0;
  std::uint64_t remaps = 0;
  std::uint64_t sleeps = 0;
  std::uint64_t announced_captures = 0;
  std::uint64_t unannounced_captures = 0;
  std::uint64_t injected_failures = 0;
};

/// Drives an allocator with random requests, frees, resizes, streams, trims, groups, captures and
/// misuse, and holds it to a shadow model: no overlap, alignment, contents (where the device
/// copies), stream order, statistics, snapshots, the figures, cause and advice of each refusal,
/// and, for a pool of pages, the exact promise.
///
/// The allocator must be unused and have a limit that its device can supply, or the device to
/// itself. It is left empty and trimmed. Sleep is tried only on a BfcAllocator with pages.
ProgramOutcome run_random_program(Allocator& allocator, Choices& choices,
                                  const ProgramOptions& options = {});

inline ProgramOutcome run_random_program(Allocator& allocator, std::uint64_t seed,
                                         const ProgramOptions& options = {}) {
  SeededChoices choices(seed);
  return run_random_program(allocator, choices, options);
}

/// SNUGFIT_TEST_SEEDS asks for a longer search.
inline std::uint64_t seed_count(std::uint64_t usual) {
  const char* const asked = std::getenv("SNUGFIT_TEST_SEEDS");
  return asked != nullptr ? std::strtoull(asked, nullptr, 10) : usual;
}

}  // namespace snugfit::test
