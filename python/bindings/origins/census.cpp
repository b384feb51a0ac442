#include "census.hpp"

#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "../hooks.hpp"
#include "../vocabulary.hpp"
#include "origins.hpp"
#include "trace/record/annotations.hpp"

namespace snugfit::python {
namespace {

std::atomic<PyObject*> take_census{nullptr};  // Never released.
std::atomic<unsigned> pending_reasons{0};

int run_pending_census(void* /*argument*/) noexcept {
  unsigned reasons = pending_reasons.exchange(0);
  // This is a hook of the user's. The pass will ask again, and once at its end is enough.
  if (is_in_a_backward_pass()) reasons &= ~kNewTensors;
  const nb::handle take = take_census.load();
  if (reasons == 0 || !take) return 0;
  try {
    take(reasons & kNewModule ? modules_being_called() : std::vector<nb::object>(),
         (reasons & kNewTensors) != 0, (reasons & kRefusal) != 0);
  } catch (nb::python_error& error) {  // As from a signal's handler.
    error.restore();
    return -1;
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
    return -1;
  }
  return 0;
}

/// Call it without the GIL.
std::vector<AllocatorStack> recorded_stacks() {
  std::vector<AllocatorStack> stacks;
  for (const PoolInUse& pool : shared_pools()) {
    if (pool.stack.recorder) stacks.push_back(pool.stack);
  }
  return stacks;
}

/// Returns the addresses that lie in no pool.
std::vector<std::uintptr_t> record_kind(std::vector<std::uintptr_t> addresses,
                                        std::string_view name) {
  const char* const kind = name_of(kind_named(name));
  for (const AllocatorStack& stack : recorded_stacks()) {
    std::erase_if(addresses, [&](std::uintptr_t address) {
      const void* const pointer = reinterpret_cast<void*>(address);
      if (detail::record_kind(*stack.recorder, pointer, kind)) return true;
      const Result<BlockInfo> block = stack.top->block_info(pointer);
      return block || block.error().code() == ErrorCode::kInteriorPointer;
    });
  }
  return addresses;
}

void record_step() {
  for (const AllocatorStack& stack : recorded_stacks())
    detail::record_fact(*stack.recorder, {.op = TraceOp::kStep});
}

void record_mapped(std::size_t bytes) {
  for (const AllocatorStack& stack : recorded_stacks()) {
    if (stack.top->device()->info().name == "host")
      detail::record_fact(*stack.recorder, {.op = TraceOp::kMapped, .bytes = bytes});
  }
}

/// It keeps the GIL throughout, since a thread that is building a tuple cannot share it.
nb::list live_instances(const nb::handle& type) {
  nb::list instances;
  const nb::list all(nb::module_::import_("gc").attr("get_objects")());
  for (const nb::handle each : all) {
    if (PyObject_TypeCheck(each.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())))
      instances.append(each);
  }
  return instances;
}

}  // namespace

void ask_for_census(unsigned reasons) noexcept {
  if (reasons == 0 || take_census == nullptr || pending_reasons.fetch_or(reasons) != 0) return;
  if (Py_AddPendingCall(&run_pending_census, nullptr) != 0) pending_reasons = 0;
}

void bind_census(nb::module_& module) {
  pthread_atfork(nullptr, nullptr, [] { pending_reasons = 0; });
  module.def("start_censuses", [](nb::callable take) { take_census = take.release().ptr(); });
  module.def("end_censuses", [] { take_census = nullptr; });
  module.def("live_instances", live_instances);
  module.def("record_kind", record_kind, nb::call_guard<GilRelease>());
  module.def("record_step", record_step, nb::call_guard<GilRelease>());
  module.def("record_mapped", record_mapped, nb::call_guard<GilRelease>());
}

}  // namespace snugfit::python
