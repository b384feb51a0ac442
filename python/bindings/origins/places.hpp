#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "frames.hpp"

namespace snugfit::python {

enum class Role {
  kUser,
  kLibrary,
  kPlumbing,  ///< PyTorch, snugfit, the standard library and generated code. It is left out.
  // Functions of PyTorch's that say what is going on.
  kCallsModule,
  kMovesModule,
  kStepsOptimizer,
  kCheckpoints,
  kRunsBackward,
  kOperator,
};

/// One entry of a stack, as a trace shows it. No folder is in it: reports get passed around.
struct Place {
  std::string text;
  Role role;
};

/// Turns frames into places, which last as long as it does. It needs no GIL, but a lock.
class Places {
 public:
  struct Reading {
    Role role;
    const Place* place;  ///< Null if the frame is not shown.
  };

  /// Files whose paths start with a prefix are plumbing, unless they are installed below it.
  void set_plumbing(std::vector<std::string> prefixes, std::string torch_folder);
  void name_module(const void* module, std::string_view name);
  void forget_module(const void* module) noexcept { modules_.erase(module); }
  bool has_name(const void* module) const noexcept { return modules_.contains(module); }

  Reading read(const Frame& frame);
  /// Null once there are too many.
  const Place* intern(std::string_view text, Role role);

 private:
  /// Nothing keeps a code object alive for us, so its address is trusted only while these match.
  struct Code {
    std::string path;
    std::string function;
    std::string line_table;
    int first_line = 0;
    Role role = Role::kPlumbing;
    std::unordered_map<int, const Place*> by_offset{};
  };

  Code& know(const PyCodeObject& code);
  Role role_of(std::string_view path, std::string_view function) const;
  const Place* place_of(const Frame& frame, Role role);

  std::vector<std::string> plumbing_;
  std::string torch_folder_;
  std::unordered_map<const PyCodeObject*, Code> codes_;
  std::unordered_map<const void*, const Place*> modules_;
  std::map<Role, std::map<std::string, Place, std::less<>>> places_;
  std::size_t place_count_ = 0;
};

}  // namespace snugfit::python
