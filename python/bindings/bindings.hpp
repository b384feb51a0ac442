#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "core/fork.hpp"
#include "gil.hpp"
#include "snugfit/config.hpp"

namespace snugfit::python {

/// Carries an Error, with or without the GIL, to where it becomes a Python exception.
struct Failure {
  Error error;
};

template <typename T>
T unwrap(Result<T> result) {
  if (!result) throw Failure{result.error()};
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// Runs a library call that may be slow, and raises its error, or what interrupted it.
template <typename Call>
auto without_gil(const Call& call) {
  PythonCaller caller;
  auto result = caller.without_gil(call);
  if (!result) caller.throw_if_interrupted();
  return unwrap(std::move(result));
}

inline std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Names come from files and drivers, so they need not be valid UTF-8.
nb::str to_str(std::string_view text);
nb::object to_exception(const Error& error);
nb::list to_list(std::span<const Holder> holders);

struct Stack {
  std::shared_ptr<AllocatorStack> layers;
};

struct StreamObject {
  std::shared_ptr<Stream> stream;
};

/// Lives as long as its Python object or any of its blocks. The GIL guards the fields.
struct GroupState {
  GroupState(std::shared_ptr<AllocatorStack> owner, Group group)
      : layers(std::move(owner)), id(group) {}
  GroupState(const GroupState&) = delete;
  GroupState& operator=(const GroupState&) = delete;
  ~GroupState() {
    behind_copies(
        [pool = layers->pool, group = id] { static_cast<void>(pool->release_group(group)); });
  }

  BfcAllocator& pool() const noexcept { return *layers->pool.get(); }
  bool is_asleep() const { return unwrap(pool().is_asleep(id)); }
  /// Another thread is putting it to sleep or waking it.
  bool is_changing() const noexcept { return changing_in == detail::fork_generation(); }

  std::shared_ptr<AllocatorStack> layers;
  Group id;
  /// A fork generation, since that thread does not come along into a child.
  std::optional<std::uint64_t> changing_in;
  std::size_t host_views = 0;
};

struct GroupObject {
  std::shared_ptr<GroupState> state;
};

/// The innermost `snugfit.tag` of the calling task or thread. It neither needs nor takes the GIL.
Tag context_tag() noexcept;

void bind_context_tag(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_block(nb::module_& module);
void bind_import(nb::module_& module);
void bind_hooks(nb::module_& module);
void bind_trace(nb::module_& module);
void bind_replay(nb::module_& module);
void bind_holdings(nb::module_& module);
void bind_pickle_check(nb::module_& module);

}  // namespace snugfit::python
