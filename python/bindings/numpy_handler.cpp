// Puts NumPy's array data on the host pool.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "device/exit_watch.hpp"
#include "hooks.hpp"

namespace snugfit::python {
namespace {

/// Version 1 of PyDataMem_Handler. It is part of NumPy's stable ABI, as is the slot, so the wheel
/// builds without NumPy.
struct Handler {
  char name[127];
  std::uint8_t version;
  void* context;
  void* (*malloc)(void* context, std::size_t bytes);
  void* (*calloc)(void* context, std::size_t count, std::size_t size);
  void* (*realloc)(void* context, void* pointer, std::size_t bytes);
  void (*free)(void* context, void* pointer, std::size_t bytes);
};
constexpr std::size_t kDefaultHandlerSlot = 306;

/// From here glibc's calloc leaves pages untouched too, which sparse np.zeros arrays rely on.
constexpr std::size_t kLazyZeroBytes = 32 * kMiB;

hooks::Client* client = nullptr;
const Handler* previous = nullptr;
thread_local std::optional<Error> refusal;

void* allocate(void* /*context*/, std::size_t bytes) {
  PythonCaller caller;
  const Result<void*> block = client->allocate(std::max<std::size_t>(bytes, 1));
  if (block) return *block;
  refusal = block.error();
  return nullptr;
}

void zero(char* start, std::size_t bytes) {
  if (bytes >= kLazyZeroBytes) {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    const std::size_t head = -reinterpret_cast<std::uintptr_t>(start) % page;
    const std::size_t whole = (bytes - head) / page * page;
    // The host device's memory is private and anonymous, so dropped pages read as zeros.
    if (madvise(start + head, whole, MADV_DONTNEED) == 0) {
      std::memset(start, 0, head);
      std::memset(start + head + whole, 0, bytes - head - whole);
      return;
    }
  }
  std::memset(start, 0, bytes);
}

void* allocate_zeroed(void* context, std::size_t count, std::size_t size) {
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
  void* const block = allocate(context, bytes);
  if (block != nullptr) zero(static_cast<char*>(block), bytes);
  return block;
}

void release(void* /*context*/, void* pointer, std::size_t bytes) {
  if (pointer != nullptr && !client->deallocate(pointer)) {
    previous->free(previous->context, pointer, bytes);
  }
}

/// Keeps the GIL through a wait. Without it, other threads would find the array at its old address
/// once it has moved.
class MovingCaller final : public detail::Caller {
 public:
  explicit MovingCaller(PythonCaller& python) : python_(python) {}

  bool prepare_to_wait() noexcept override { return detail::is_main_thread(); }
  bool is_interrupted() noexcept override { return python_.is_interrupted(); }
  bool collect_garbage() noexcept override { return python_.collect_garbage(); }

 private:
  PythonCaller& python_;
};

void* reallocate(void* context, void* pointer, std::size_t bytes) {
  if (pointer == nullptr) return allocate(context, bytes);
  const Result<BlockInfo> old = client->stack().top->block_info(pointer);
  if (!old) return previous->realloc(previous->context, pointer, bytes);
  PythonCaller python;
  const MovingCaller caller(python);
  // NumPy's error for this has no place for an explanation, so none is kept.
  const Result<void*> block = client->reallocate(*old, std::max<std::size_t>(bytes, 1));
  return block ? *block : nullptr;
}

Handler handler{"snugfit", 1, nullptr, &allocate, &allocate_zeroed, &reallocate, &release};

// PyDataMem_SetHandler reaches one context only, so other threads and later notebook cells would
// quietly stay off the pool. Changing what the default handler points to reaches them all. Older
// arrays then come to us too, and are passed on.
void install(const nb::capsule& array_api) {
  PyObject* const capsule = *static_cast<PyObject***>(array_api.data())[kDefaultHandlerSlot];
  const auto* const current = static_cast<Handler*>(PyCapsule_GetPointer(capsule, "mem_handler"));
  if (current == nullptr) throw nb::python_error();
  if (current->version != handler.version) {
    throw Failure{Error(ErrorCode::kUnsupported, "this NumPy has a newer kind of memory handler")};
  }
  client = without_gil([] { return open_client("numpy", "host"); });
  previous = current;
  if (PyCapsule_SetPointer(capsule, &handler) != 0) throw nb::python_error();
}

nb::object take_refusal() {
  const std::optional<Error> error = std::exchange(refusal, std::nullopt);
  return error ? nb::object(to_str(error->message())) : nb::none();
}

}  // namespace

void bind_numpy_handler(nb::module_& module) {
  module.def("install_numpy_handler", install);
  module.def("take_numpy_refusal", take_refusal);
}

}  // namespace snugfit::python
