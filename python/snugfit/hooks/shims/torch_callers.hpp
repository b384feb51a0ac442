// What only a request's callers can tell about it.
#pragma once

#include <c10/util/env.h>
#include <dlfcn.h>

#include <string_view>

#include "callers.hpp"

namespace snugfit::hooks {

/// torch_memory_saver, when it is preloaded, can pause only what comes from cudaMalloc.
inline bool is_in_a_memory_saver_region() {
  static const auto is_in_a_region =
      reinterpret_cast<bool (*)()>(dlsym(RTLD_DEFAULT, "tms_get_interesting_region"));
  return is_in_a_region != nullptr && is_in_a_region();
}

/// Whether the code at `address` takes snapshots for people to read. All the other callers, such as
/// NCCL's process groups and torchcomms, register the segments that they are shown.
inline bool only_shows_snapshots(const void* address) {
  Dl_info place{};
  if (dladdr(address, &place) == 0) return false;
  const std::string_view function = place.dli_sname != nullptr ? place.dli_sname : "";
  return std::string_view(place.dli_fname).ends_with("libtorch_python.so") ||
         function.find("_memory_snapshot_pickled") != function.npos;
}

/// Whether the function makes something that PyTorch keeps for all later work: a cuBLAS workspace,
/// or the random generator's state for graphs.
inline bool makes_lasting_state(std::string_view function) {
  const auto is = [&](std::string_view mangled) { return function.find(mangled) != function.npos; };
  return is("getCurrentCUDABlasHandleE") || is("getCUDABlasLtWorkspaceE") ||
         is("CUDAGraph13capture_begin") || is("CUDAGraph24register_generator_state") ||
         // The releases that have this one keep a workspace only if asked to.
         (is("allocateCUDABlasWorkspaceE") &&
          c10::utils::check_env("TORCH_CUBLAS_WORKSPACE_CACHE") == true);
}

/// PyTorch asks for such state as for any tensor, at its first use, wherever that falls.
inline bool is_for_lasting_state() { return is_called_from<makes_lasting_state>(); }

}  // namespace snugfit::hooks
