#pragma once

#include <unordered_map>
#include <vector>

#include "allocator/outcome.hpp"
#include "snugfit/allocator.hpp"

// How every allocator explains a request that it could not serve.
namespace snugfit::detail {

/// Sums live blocks by tag.
class HolderTally {
 public:
  void add(const Tag& tag, std::size_t bytes);
  std::vector<Holder> largest_first() const;

 private:
  std::unordered_map<std::uint32_t, Holder> by_tag_;
};

/// A report with all that `stats`, the device and the budget can tell.
OutOfMemoryReport start_report(const Allocator& allocator, const Stats& stats,
                               std::size_t requested_bytes, const Refused& refused);

/// What an allocator knows of a refusal beyond its report.
struct Circumstances {
  Refused refused;
  /// The live blocks and the request, each as large as the allocator must make it.
  std::size_t demand_bytes = 0;
  /// Freed, and held by work that nobody can wait for.
  std::size_t stuck_bytes = 0;
  /// The limit counts in whole ones.
  std::size_t page_bytes = 0;
  /// How the allocator itself loses memory, which is the cause if nothing else is.
  OutOfMemoryCause own_waste = OutOfMemoryCause::kOutsideMemory;
};

OutOfMemoryCause find_cause(const OutOfMemoryReport& report, const Circumstances& circumstances);

}  // namespace snugfit::detail
