// The pools that frameworks share: one for each device, made on first use and never destroyed.

#include "hooks.hpp"

#include <nanobind/stl/string_view.h>
#include <pthread.h>

#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "core/fork.hpp"
#include "last_acts.hpp"
#include "left_alone.hpp"
#include "origins/origins.hpp"
#include "run_report.hpp"
#include "trace/record/trace_names.hpp"

namespace snugfit::python {
namespace {

using hooks::Client;

struct SharedPool {
  AllocatorStack stack;
  std::list<Client> clients;
};

struct Registry {
  Config host;
  Config accelerators;
  std::map<const Device*, SharedPool> pools;  // By object, since "cuda" and "cuda:0" are one.
  std::mutex mutex;  // Held while a driver starts. Never held while waiting for the GIL.
};

Registry& registry() { return detail::process_wide<Registry>(); }

void hold_registry_over_forks() {
  // The library's handlers go in first. Later ones run earlier, so fork takes this lock before the
  // library's, as we do.
  (void)detail::fork_generation();
  const auto unlock = [] { registry().mutex.unlock(); };
  pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
}

/// Needs the registry's lock.
SharedPool& open_pool(const std::shared_ptr<Device>& device) {
  Registry& all = registry();
  if (const auto found = all.pools.find(device.get()); found != all.pools.end()) {
    return found->second;
  }
  const Config& config = device->info().name == "host" ? all.host : all.accelerators;
  SharedPool pool{unwrap(make_allocator(config, device)), {}};
  watch_guard(pool.stack.guard);
  watch_trace(pool.stack.recorder);
  return all.pools.emplace(device.get(), std::move(pool)).first->second;
}

Config to_config(std::string_view options, const std::string& trace) {
  Config config = unwrap(parse_config(options, unwrap(apply_environment())));
  if (!trace.empty()) config.trace = trace;
  return config;
}

void configure(std::string_view host_options, std::string_view accelerator_options,
               const nb::bytes& trace, const nb::bytes& claims_folder) {
  detail::PoolTraceNames traces;
  if (trace.size() != 0) {
    traces = detail::claim_pool_trace_names(std::string(view_of(trace)),
                                            std::string(view_of(claims_folder)));
  }
  Config host = to_config(host_options, traces.host);
  Config accelerators = to_config(accelerator_options, traces.accelerators);
  const GilRelease release;
  const std::lock_guard lock(registry().mutex);
  registry().host = std::move(host);
  registry().accelerators = std::move(accelerators);
}

Stack shared_stack(std::string_view name) {
  const GilRelease release;
  const std::shared_ptr<Device> device = unwrap(open_device(name));
  const std::lock_guard lock(registry().mutex);
  return {std::make_shared<AllocatorStack>(open_pool(device).stack)};
}

nb::list describe_pools() {
  nb::list list;
  for (const auto& [stack, clients] :
       without_gil([] { return Result<std::vector<PoolInUse>>(shared_pools()); })) {
    nb::dict usage;
    for (const Client* client : clients) {
      usage[to_str(client->framework())] = nb::make_tuple(
          client->allocation_count(), client->live_bytes(), client->peak_live_bytes());
    }
    list.append(nb::make_tuple(Stack{std::make_shared<AllocatorStack>(stack)}, usage));
  }
  return list;
}

}  // namespace

std::vector<PoolInUse> shared_pools() {
  std::vector<PoolInUse> pools;
  const std::lock_guard lock(registry().mutex);
  for (auto& [device, pool] : registry().pools) {
    pools.push_back({pool.stack, {}});
    for (Client& client : pool.clients) pools.back().clients.push_back(&client);
  }
  return pools;
}

Result<Client*> open_client(std::string_view framework, std::string_view name) noexcept {
  try {
    const std::shared_ptr<Device> device = unwrap(open_device(name));
    const std::lock_guard lock(registry().mutex);
    SharedPool& pool = open_pool(device);
    for (Client& client : pool.clients) {
      if (client.framework() == framework) return &client;
    }
    const Client::Host host{pool.stack.recorder ? &traced_tag : &users_tag, &report_milestone,
                            &place_refusal, &note_left_alone};
    return &pool.clients.emplace_back(pool.stack, framework, host);
  } catch (const Failure& failure) {
    return failure.error;
  } catch (const std::bad_alloc&) {
    return Error::host_memory_exhausted();
  }
}

void bind_hooks(nb::module_& module) {
  hold_registry_over_forks();
  const hooks::OpenClient open = &open_client;
  module.attr("OPEN_CLIENT") = reinterpret_cast<std::uintptr_t>(open);
  module.def("configure_shared_pools", configure);
  module.def("shared_stack", shared_stack);
  module.def("describe_shared_pools", describe_pools);
  bind_ending(module);
  bind_left_alone(module);
  bind_numpy_handler(module);
  bind_onnxruntime_allocator(module);
  bind_cupy_memory(module);
  bind_origins(module);
}

}  // namespace snugfit::python
