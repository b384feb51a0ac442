// What only a request's callers can tell about it.
#pragma once

#include <c10/util/env.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>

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

/// Whether the code at `address` makes something that PyTorch keeps for all later work: a cuBLAS
/// workspace, or the random generator's state for graphs.
inline bool makes_lasting_state(const void* address) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::unordered_map<const void*, bool>;  // dladdr reads every symbol.
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known.find(address); found != known.end()) return found->second;
  }
  Dl_info place{};
  const std::string_view function =
      dladdr(address, &place) != 0 && place.dli_sname != nullptr ? place.dli_sname : "";
  const auto is = [&](std::string_view mangled) { return function.find(mangled) != function.npos; };
  const bool makes = is("getCurrentCUDABlasHandleE") || is("getCUDABlasLtWorkspaceE") ||
                     is("CUDAGraph13capture_begin") || is("CUDAGraph24register_generator_state") ||
                     // The releases that have this one keep a workspace only if asked to.
                     (is("allocateCUDABlasWorkspaceE") &&
                      c10::utils::check_env("TORCH_CUBLAS_WORKSPACE_CACHE") == true);
  const std::lock_guard lock(mutex);
  return known[address] = makes;
}

/// PyTorch asks for such state as for any tensor, at its first use, wherever that falls.
inline bool is_for_lasting_state() {
  std::array<void*, 32> callers{};
  const int count = backtrace(callers.data(), std::ssize(callers));
  return std::ranges::any_of(std::span(callers).first(count), makes_lasting_state);
}

}  // namespace snugfit::hooks
