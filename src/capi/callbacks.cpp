#include "capi/handles.hpp"

using namespace snugfit;
using namespace snugfit::detail;

snugfit_status snugfit_visit_holders(const snugfit_allocator* allocator,
                                     snugfit_holder_visitor visitor, void* user) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(allocator);
    SNUGFIT_REQUIRE(visitor);
    const Result<std::vector<Holder>> holders = allocator->stack.top->holders();
    if (!holders) return holders.error();
    for (const Holder& holder : *holders) {
      const snugfit_holder told{.struct_size = sizeof told,
                                .tag_name = snugfit_tag_name(holder.tag.id()),
                                .bytes = holder.bytes,
                                .blocks = holder.blocks};
      const KeptLastError kept;
      visitor(&told, user);
    }
    return {};
  });
}

snugfit_status snugfit_on_pressure(snugfit_allocator* allocator, snugfit_pressure_callback callback,
                                   void* user, snugfit_subscription** subscription) {
  return make_handle(subscription, [&]() -> Result<Subscription> {
    SNUGFIT_REQUIRE(allocator);
    SNUGFIT_REQUIRE(callback);
    return allocator->stack.top->on_pressure([callback, user](const Pressure& pressure) {
      const snugfit_pressure told{.struct_size = sizeof told,
                                  .allocator_name = pressure.allocator.data(),
                                  .is_own = pressure.is_own,
                                  .tag = pressure.tag.id(),
                                  .requested_bytes = pressure.requested_bytes,
                                  .shortfall_bytes = pressure.shortfall_bytes,
                                  .least_bytes = pressure.least_bytes,
                                  .freed_bytes = pressure.freed_bytes};
      const KeptLastError kept;
      callback(&told, user);
    });
  });
}

snugfit_status snugfit_on_failure(snugfit_allocator* allocator, snugfit_failure_observer observer,
                                  void* user, snugfit_subscription** subscription) {
  return make_handle(subscription, [&]() -> Result<Subscription> {
    SNUGFIT_REQUIRE(allocator);
    SNUGFIT_REQUIRE(observer);
    return allocator->stack.top->on_failure([observer, user](const Error& error) {
      // Without heap for the report there are no figures.
      const snugfit_out_of_memory told = error.report() != nullptr
                                             ? figures_of(*error.report())
                                             : snugfit_out_of_memory{.struct_size = sizeof told};
      const KeptLastError kept;
      observer(&told, error.message(), user);
    });
  });
}

void snugfit_subscription_destroy(snugfit_subscription* subscription) { delete subscription; }
