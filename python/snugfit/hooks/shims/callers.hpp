#pragma once

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <span>
#include <string_view>
#include <unordered_map>

#include "shim_lock.hpp"

namespace snugfit::hooks {

/// Gets a function's mangled name, which is empty unless its library exports it.
using NameTest = bool (*)(std::string_view function);

/// dladdr reads every symbol. A static local would hang a child that is forked while it is made.
template <NameTest kTest>
inline auto& known_callers = *new std::unordered_map<const void*, bool>;

template <NameTest kTest>
bool lies_in(const void* address) {
  auto& known = known_callers<kTest>;
  {
    const ShimLock lock;
    if (const auto found = known.find(address); found != known.end()) return found->second;
  }
  Dl_info place{};
  const bool passes =
      kTest(dladdr(address, &place) != 0 && place.dli_sname != nullptr ? place.dli_sname : "");
  const ShimLock lock;
  return known[address] = passes;
}

/// For what a framework does not say about a request.
template <NameTest kTest>
bool is_called_from() {
  std::array<void*, 32> callers{};
  const int count = backtrace(callers.data(), std::ssize(callers));
  return std::ranges::any_of(std::span(callers).first(count), lies_in<kTest>);
}

}  // namespace snugfit::hooks
