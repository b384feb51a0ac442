// Finds the `snugfit.tag` that is in force, for callers that may not hold the GIL.
//
// The open scopes are a tuple in a context variable. PyContextVar_Get needs the GIL, and taking
// that in an allocator can deadlock: PyTorch allocates under locks that the GIL's holder may be
// waiting for. Before 3.14 nothing announces a change of task either. But a context's variables are
// an immutable tree, which only the thread that is in the context can replace. So that thread may
// walk the tree as the garbage collector does, which writes nothing, not even a reference count.

#include <nanobind/stl/string_view.h>
#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <string_view>
#include <thread>

#include "bindings.hpp"

namespace snugfit::python {
namespace {

/// Spares programs that use no tags the search.
std::atomic<std::size_t> live_scopes{0};

/// One `with snugfit.tag(...)` block.
struct ContextScope {
  explicit ContextScope(std::string_view name) : tag(name) { ++live_scopes; }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { --live_scopes; }

  const Tag tag;
  bool ended = false;  ///< Its block is over, but the contexts that inherited it keep it.
  std::atomic<bool> revoked{false};  ///< It applies in no context.
};

const PyTypeObject* scope_type = nullptr;

/// A visitproc that stops at the tuple of scopes, and stores it in `found`.
int find_scopes(PyObject* object, void* found) noexcept {
  if (PyTuple_CheckExact(object)) {
    if (PyTuple_GET_SIZE(object) == 0 || Py_TYPE(PyTuple_GET_ITEM(object, 0)) != scope_type) {
      return 0;
    }
    *static_cast<PyObject**>(found) = object;
    return 1;
  }
  // The tree is a hash array mapped trie, whose types Python does not export.
  const PyTypeObject* const type = Py_TYPE(object);
  const bool is_node = (type->tp_flags & Py_TPFLAGS_HEAPTYPE) == 0 &&
                       std::string_view(type->tp_name).starts_with("hamt");
  return is_node ? type->tp_traverse(object, find_scopes, found) : 0;
}

Tag search_context() noexcept {
  const PyThreadState* const thread = PyGILState_GetThisThreadState();
  if (thread == nullptr || thread->context == nullptr) return {};
  PyObject* scopes = nullptr;
  PyContext_Type.tp_traverse(thread->context, find_scopes, static_cast<void*>(&scopes));
  if (scopes == nullptr) return {};
  for (Py_ssize_t index = PyTuple_GET_SIZE(scopes); index-- > 0;) {
    const ContextScope& scope = *nb::inst_ptr<ContextScope>(PyTuple_GET_ITEM(scopes, index));
    if (!scope.revoked) return scope.tag;
  }
  return {};
}

// At exit Python frees the contexts of daemon threads, which may still be inside a framework.
std::atomic<std::size_t> running_searches{0};
std::atomic<bool> python_is_exiting{false};
thread_local bool this_thread_runs_exit = false;

void stop_other_threads_searches() {
  this_thread_runs_exit = true;
  python_is_exiting = true;
  while (running_searches != 0) std::this_thread::yield();
}

}  // namespace

Tag context_tag() noexcept {
  if (live_scopes == 0) return {};
  ++running_searches;
  Tag tag = !python_is_exiting || this_thread_runs_exit ? search_context() : Tag();
  --running_searches;
  return tag;
}

void bind_context_tag(nb::module_& module) {
  const auto type =
      nb::class_<ContextScope>(module, "TagScope", nb::is_final())
          .def(nb::init<std::string_view>())
          .def_rw("ended", &ContextScope::ended)
          .def_prop_rw(
              "revoked", [](const ContextScope& scope) { return scope.revoked.load(); },
              [](ContextScope& scope, bool revoked) { scope.revoked = revoked; });
  scope_type = reinterpret_cast<PyTypeObject*>(type.ptr());

  nb::module_::import_("atexit").attr("register")(nb::cpp_function(stop_other_threads_searches));
  pthread_atfork(nullptr, nullptr, [] { running_searches = 0; });
}

}  // namespace snugfit::python
