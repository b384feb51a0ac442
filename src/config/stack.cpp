#include <cstdio>

#include "allocator/request.hpp"
#include "core/status.hpp"
#include "snugfit/config.hpp"

namespace snugfit {
namespace {

template <typename Layer>
Status push(AllocatorStack& stack, std::shared_ptr<Layer>& slot,
            const Result<std::shared_ptr<Layer>>& layer) {
  if (!layer) return layer.error();
  stack.top = slot = *layer;
  return {};
}

DirectOptions direct_options(const PoolOptions& pool) {
  DirectOptions options{.limit = pool.limit, .retry_time = pool.retry_time};
  if (pool.name != PoolOptions().name) options.name = pool.name;
  return options;
}

/// It is never raised: the program may count on the sum that it set.
Status cap_budget(const Config& config, const std::shared_ptr<Device>& device) {
  const std::shared_ptr<Budget>& budget = config.pool.limit.budget;
  if (!budget || (config.budget_cap.bytes == 0 && config.budget_cap.fraction == 0)) return {};
  const auto cap = detail::resolve_limit(config.budget_cap, device);
  if (!cap) return cap.error();
  if ((*cap)->limit_bytes() <= budget->ceiling_bytes()) {
    budget->set_limit((*cap)->limit_bytes());
  } else {
    std::fprintf(stderr, "snugfit: SNUGFIT_CONF cannot raise the program's own budget of %s\n",
                 format_bytes(budget->ceiling_bytes()).c_str());
  }
  return {};
}

[[noreturn]] void raise_for(const std::string& layer, const std::string& reason) {
  Error(ErrorCode::kUnsupported,
        "this stack has no " + layer + ": its options, with SNUGFIT_CONF on top, come to " + reason)
      .raise();
}

}  // namespace

void detail::raise_absent(const RecordingAllocator*) { raise_for("recorder", "trace=off"); }
void detail::raise_absent(const GuardAllocator*) { raise_for("guard", "guard=off"); }
void detail::raise_absent(const BfcAllocator*) { raise_for("pool", "allocator=direct"); }
void detail::raise_absent(const DirectAllocator*) {
  raise_for("direct allocator", "allocator=pool");
}

Result<AllocatorStack> make_allocator(const Config& config,
                                      std::shared_ptr<Device> device) noexcept {
  return detail::catching([&]() -> Result<AllocatorStack> {
    if (!device) {
      const auto opened = open_device(config.device.empty() ? "host" : config.device);
      if (!opened) return opened.error();
      device = *opened;
    }
    SNUGFIT_TRY(cap_budget(config, device));
    AllocatorStack stack;
    const bool direct = config.allocator == AllocatorKind::kAuto
                            ? device->info().prefers_direct
                            : config.allocator == AllocatorKind::kDirect;
    if (direct) {
      SNUGFIT_TRY(
          push(stack, stack.direct, DirectAllocator::create(device, direct_options(config.pool))));
    } else {
      SNUGFIT_TRY(push(stack, stack.pool, BfcAllocator::create(device, config.pool)));
    }
    if (config.guard) {
      GuardOptions options = config.guard_options;
      options.retry_time = config.pool.retry_time;
      SNUGFIT_TRY(push(stack, stack.guard, GuardAllocator::create(stack.top, options)));
    }
    // Outermost, so that the trace shows the program's own sizes and frees.
    if (!config.trace.empty()) {
      SNUGFIT_TRY(push(stack, stack.recorder, RecordingAllocator::create(stack.top, config.trace)));
    }
    return stack;
  });
}

Result<AllocatorStack> open_allocator(std::string_view options,
                                      std::shared_ptr<Device> device) noexcept {
  Result<Config> config = parse_config(options);
  if (config) config = apply_environment(*config);
  if (!config) return config.error();
  return make_allocator(*config, std::move(device));
}

}  // namespace snugfit
