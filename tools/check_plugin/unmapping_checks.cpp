#include "check_plugin/isolation.hpp"
#include "check_plugin/plugin_checks.hpp"

namespace snugfit::conformance {
namespace {

/// Reading the address may give an error, other bytes or the end of the process. So only one read
/// can be made, and it goes to the handle's end, which a short unmap() misses too.
void an_unmapped_address_no_longer_reaches_the_handle(const Subject& subject) {
  Device& device = subject.device;
  const std::size_t page = require_pages(device);
  require_reachable_bytes(device);
  const std::size_t bytes = at_most_largest(device, 2 * page) / page * page;
  const Held<void*> reservation = reserve(device, bytes);
  const Held<PhysicalHandle> handle = create_handle(device, bytes);
  std::vector<Held<void*>> mappings = map(device, *reservation, {*handle});
  const Bytes mark = pattern(256, 7);
  void* const end = offset(*reservation, bytes - mark.size());
  store(device, end, mark);
  expect(load(device, end, mark.size()) == mark, "a mapped handle does not keep its contents");
  mappings[0].release();

  pass_if_it_dies(true);
  Bytes found;
  outcome_of("reading", [&] { found = load(device, end, mark.size()); });
  if (found != mark) return;  // A device that has faulted may yet die as it is closed.
  pass_if_it_dies(false);
  expect(false, "unmap() left the handle's bytes readable at the old address");
}

constexpr PluginCheck kUnmappingChecks[] = {
    {"an unmapped address no longer reaches the handle",
     an_unmapped_address_no_longer_reaches_the_handle},
};

}  // namespace

std::span<const PluginCheck> unmapping_checks() { return kUnmappingChecks; }

}  // namespace snugfit::conformance
