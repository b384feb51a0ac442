// Finds the `snugfit.tag` that is in force, for callers that may not hold the GIL.
//
// The open scopes are a tuple in a context variable. PyContextVar_Get needs the GIL, and before
// 3.14 nothing announces a change of task. But a context's variables are an immutable tree, which
// only the thread that is in the context can replace. So that thread may walk the tree as the
// garbage collector does, which writes nothing.

#include <nanobind/stl/string_view.h>

#include <atomic>
#include <cstddef>
#include <string_view>

#include "bindings.hpp"
#include "own_thread.hpp"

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

Tag search_context(const PyThreadState* thread) noexcept {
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

}  // namespace

Tag context_tag() noexcept {
  return live_scopes == 0 ? Tag() : search_context(OwnThread().state());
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
}

}  // namespace snugfit::python
