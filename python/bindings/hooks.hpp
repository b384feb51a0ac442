#pragma once

#include <string_view>
#include <vector>

#include "../snugfit/hooks/shims/client.hpp"
#include "bindings.hpp"

namespace snugfit::python {

/// The hooks::OpenClient of this process.
Result<hooks::Client*> open_client(std::string_view framework, std::string_view device) noexcept;

struct PoolInUse {
  AllocatorStack stack;
  std::vector<hooks::Client*> clients;
};

/// It waits while another thread opens a pool, so call it without the GIL.
std::vector<PoolInUse> shared_pools();

void bind_ending(nb::module_& module);
void bind_numpy_handler(nb::module_& module);
void bind_onnxruntime_allocator(nb::module_& module);
void bind_cupy_memory(nb::module_& module);

}  // namespace snugfit::python
