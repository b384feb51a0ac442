#pragma once

#include "allocator/outcome.hpp"
#include "allocator/tenants.hpp"

// How every allocator explains a request that it could not serve.
namespace snugfit::detail {

/// What an allocator knows of a refusal beyond its report.
struct Circumstances {
  const Device& device;
  Refused refused;
  bool may_wait = true;
  /// Freed, and held by work that the request could not wait for.
  std::size_t stuck_bytes = 0;
  /// What its pinned memory is called.
  OutOfMemoryCause own_waste = OutOfMemoryCause::kPartlyUsedPages;
};

/// The allocator's own figures in a report.
Tenant tenant_of(const OutOfMemoryReport& report);
void set_tenant(OutOfMemoryReport& report, Tenant own);

/// A report with all that the device, the budget and the neighbours can tell. Call it under no
/// lock.
OutOfMemoryReport start_report(const Allocator& allocator, Tenant own, const Refused& refused);

/// Sets the cause and the shortfall, from all the other figures.
void find_cause(OutOfMemoryReport& report, const Circumstances& circumstances);

}  // namespace snugfit::detail
