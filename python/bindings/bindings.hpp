#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

#include "snugfit/config.hpp"

namespace snugfit::python {

namespace nb = nanobind;

/// Carries an Error, with or without the GIL, to where it becomes a Python exception.
struct Failure {
  Error error;
};

template <typename T>
T unwrap(Result<T> result) {
  if (!result) throw Failure{result.error()};
  if constexpr (!std::is_void_v<T>) return *std::move(result);
}

/// As nb::gil_scoped_release, but safe in a daemon thread at exit. Before 3.14 Python ends such a
/// thread by unwinding its stack, which a destructor turns into an abort; later versions park it.
class GilRelease {
 public:
  GilRelease() noexcept : state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_;
};

/// Runs a library call that may be slow, and raises its error.
template <typename Call>
auto without_gil(const Call& call) {
  const GilRelease release;
  return unwrap(call());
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
  GroupState(std::shared_ptr<BfcAllocator> owner, Group group)
      : pool(std::move(owner)), id(group) {}
  GroupState(const GroupState&) = delete;
  GroupState& operator=(const GroupState&) = delete;
  ~GroupState() { static_cast<void>(pool->release_group(id)); }

  std::shared_ptr<BfcAllocator> pool;
  Group id;
  bool asleep = false;
  bool changing = false;  ///< Another thread is putting it to sleep or waking it.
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
void bind_hooks(nb::module_& module);
void bind_trace(nb::module_& module);
void bind_replay(nb::module_& module);
void bind_pickle_check(nb::module_& module);

}  // namespace snugfit::python
