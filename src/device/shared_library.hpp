#pragma once

#include <string>

#include "snugfit/result.hpp"

namespace snugfit::detail {

/// A library loaded at run time. It is never unloaded, since drivers leave threads running.
class SharedLibrary {
 public:
  /// `role` names it in errors: "plug-in".
  static Result<SharedLibrary> load(const std::string& path, const char* role);

  /// Sets `function`, to null if the library lacks it.
  template <typename Function>
  bool find(const char* name, Function*& function) const noexcept {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

  /// The same for every load of one library.
  const void* identity() const noexcept { return handle_; }

 private:
  explicit SharedLibrary(void* handle) noexcept : handle_(handle) {}
  void* symbol(const char* name) const noexcept;

  void* handle_;
};

/// A path, quoted and made safe for an error message.
std::string quoted_path(const std::string& path);

}  // namespace snugfit::detail
