#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <span>
#include <string_view>
#include <unordered_map>

namespace snugfit::hooks {

/// Mangled. Empty unless its library exports it.
inline std::string_view function_at(const void* address) {
  static auto& mutex = *new std::mutex;
  static auto& known = *new std::unordered_map<const void*, const char*>;
  {
    const std::lock_guard lock(mutex);
    if (const auto found = known.find(address); found != known.end()) return found->second;
  }
  Dl_info place{};
  const bool is_named = dladdr(address, &place) != 0 && place.dli_sname != nullptr;  // Slow.
  const std::lock_guard lock(mutex);
  return known[address] = is_named ? place.dli_sname : "";
}

/// For what a framework does not say about a request. `test` gets each function's mangled name.
template <typename Test>
bool is_called_from(Test test) {
  std::array<void*, 32> callers{};
  const int count = backtrace(callers.data(), std::ssize(callers));
  return std::ranges::any_of(std::span(callers).first(count), test, function_at);
}

}  // namespace snugfit::hooks
