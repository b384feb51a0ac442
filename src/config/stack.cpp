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

}  // namespace

Result<AllocatorStack> make_allocator(const Config& config,
                                      std::shared_ptr<Device> device) noexcept {
  return detail::catching([&]() -> Result<AllocatorStack> {
    if (!device) {
      const auto opened = open_device(config.device.empty() ? "host" : config.device);
      if (!opened) return opened.error();
      device = *opened;
    }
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
