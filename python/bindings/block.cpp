#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include "bindings.hpp"
#include "device/timeline.hpp"
#include "snugfit/sharing.hpp"

namespace snugfit::python {
namespace {

/// One allocation, shared by its Python object and its views. The last to go, under the GIL, frees
/// it.
struct Memory {
  Memory() = default;
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;
  ~Memory() {
    if (address == nullptr) return;
    if (is_asleep()) {
      // Another thread may make the call: the work on its stream ended before the sleep.
      behind_copies(
          [top = layers->top, block = address] { static_cast<void>(top->deallocate(block)); });
      return;
    }
    const GilRelease release;
    static_cast<void>(give_back());
  }

  bool is_asleep() const noexcept {
    const Result<bool> asleep = group ? group->pool().is_asleep(group->id) : false;
    return asleep && *asleep;
  }

  Status give_back() noexcept {
    if (address == nullptr) return {};
    return allocator().deallocate(std::exchange(address, nullptr), stream ? *stream : StreamRef());
  }
  /// The null stream stands in for another thread's own.
  Status wait_for_stream() const {
    const std::shared_ptr<Device>& device = allocator().device();
    const bool on_default = !stream || StreamRef(*stream).is_bare();
    if (on_default && device->info().has_default_stream)
      return detail::catching([&] { return detail::wait_for_stream(device, nullptr); });
    return stream ? stream->synchronize() : Status();
  }
  Allocator& allocator() const noexcept { return *layers->top; }

  bool is_resizing() const noexcept { return resizing_in == detail::fork_generation(); }
  /// A view that was made meanwhile could reach past the new end.
  void check_not_resizing() const {
    if (is_resizing()) throw nb::buffer_error("cannot view a buffer while it is being resized");
  }

  std::shared_ptr<AllocatorStack> layers;
  std::shared_ptr<GroupState> group;
  std::shared_ptr<Stream> stream;
  void* address = nullptr;
  std::size_t views = 0;
  /// A fork generation, since the resizing thread does not come along into a child.
  std::optional<std::uint64_t> resizing_in;
};

/// Keeps memory allocated and at its size, and awake if the host can read it. Made and destroyed
/// under the GIL.
class View {
 public:
  explicit View(std::shared_ptr<Memory> memory) : memory_(std::move(memory)) {
    memory_->check_not_resizing();
    ++memory_->views;  // Before the wait, which lets other threads run.
    detail::ScopeExit uncount([this] { --memory_->views; });
    if (memory_->allocator().device()->info().host_accessible) make_ready_for_the_host();
    uncount.dismiss();
  }
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() {
    --memory_->views;
    if (counted_ != nullptr) --counted_->host_views;
  }

  void* address() const noexcept { return memory_->address; }

 private:
  void make_ready_for_the_host() {
    if (memory_->stream || memory_->allocator().device()->info().has_default_stream) {
      without_gil([&] { return memory_->wait_for_stream(); });
    }
    if (!memory_->group) return;
    if (memory_->group->is_changing() || memory_->group->is_asleep()) {
      throw nb::buffer_error("the buffer's group is asleep: wake it first");
    }
    counted_ = memory_->group.get();
    ++counted_->host_views;
  }

  std::shared_ptr<Memory> memory_;
  GroupState* counted_ = nullptr;
};

struct Block {
  const std::shared_ptr<Memory>& live() const {
    if (!memory) throw nb::value_error("the buffer has been freed");
    return memory;
  }
  /// Views whose consumers will say when they are done.
  bool has_counted_views() const noexcept {
    return memory && memory->views > (view.use_count() == 1 ? 1U : 0U);
  }

  std::size_t size = 0;
  std::shared_ptr<Memory> memory;
  /// These last as long as this object, for consumers that keep it and never say they are done:
  /// the first for those on the device, the second for those on the host.
  std::shared_ptr<Memory> pinned;
  std::shared_ptr<View> view;
  std::optional<std::size_t> max_bytes{};
};

void allocate(Block* self, const Stack& stack, std::size_t bytes, std::size_t alignment,
              const StreamObject* stream, std::string_view tag, const GroupObject* group,
              bool retry, bool optional, std::optional<std::size_t> max_bytes) {
  note_allocation();
  auto memory = std::make_shared<Memory>();
  memory->layers = stack.layers;
  AllocationOptions options{.alignment = alignment,
                            .retry_on_failure = retry,
                            .optional = optional,
                            .max_bytes = max_bytes.value_or(0)};
  options.tag = tag.empty() ? context_tag() : Tag(tag);
  if (stream != nullptr) {
    memory->stream = stream->stream;
    options.stream = *stream->stream;
  }
  if (group != nullptr) {
    if (group->state->layers->pool != stack.layers->pool) {
      throw Failure{Error(ErrorCode::kInvalidArgument, "the group belongs to another pool")};
    }
    memory->group = group->state;
    options.group = group->state->id;
  }
  memory->address = without_gil([&] { return memory->allocator().allocate(bytes, options); });
  new (self) Block{bytes, std::move(memory), nullptr, nullptr, max_bytes};
}

void check_resizable(const Block& block) {
  if (block.live()->is_resizing()) {
    throw Failure{Error(ErrorCode::kFailedPrecondition, "the buffer is already being resized")};
  }
  if (block.has_counted_views()) {
    throw nb::buffer_error("cannot resize a buffer while a view of it is alive");
  }
  if (block.view || block.pinned) {
    throw nb::buffer_error(
        "cannot resize a buffer that was shared through numpy.ndarray(buffer=...) or "
        "__cuda_array_interface__, whose views never say when they end; use numpy.frombuffer or "
        "DLPack");
  }
}

void resize(Block& block, std::size_t bytes, bool retry, bool optional) {
  check_resizable(block);
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may free the block.
  const std::shared_ptr<Memory> memory = block.live();
  if (memory->address == nullptr) {
    if (bytes == 0) return;
    throw Failure{Error(ErrorCode::kNoRoomInPlace,
                        "an empty buffer has no address to grow at: allocate it with max_bytes")};
  }
  note_allocation();
  ResizeOptions options{.retry_on_failure = retry, .optional = optional};
  if (memory->stream) options.stream = *memory->stream;
  // A child that is forked meanwhile never learns the outcome, so it gets the size that is safe.
  std::size_t outcome = std::exchange(block.size, std::min(block.size, bytes));
  memory->resizing_in = detail::fork_generation();
  const detail::ScopeExit ended([&] {
    block.size = outcome;
    memory->resizing_in.reset();
  });
  without_gil([&] { return memory->allocator().resize(memory->address, bytes, options); });
  outcome = bytes;
}

void release(Block& block, bool refuse_views) {
  if (refuse_views && block.has_counted_views()) {
    throw nb::buffer_error("cannot free a buffer while a view of it is alive");
  }
  const std::shared_ptr<Memory> memory = std::move(block.memory);
  if (memory.use_count() == 1 && !memory->is_asleep())
    without_gil([&] { return memory->give_back(); });
}

void record_use(const Block& block, const StreamRef& stream) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may free the block.
  const std::shared_ptr<Memory> memory = block.live();
  if (memory->address == nullptr) return;
  without_gil([&] { return memory->allocator().record_use(memory->address, stream); });
}

nb::str export_handle(const Block& block, bool wait) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): another thread may free the block.
  const std::shared_ptr<Memory> memory = block.live();
  const View keeps_its_size(memory);
  return to_str(
      without_gil([&] { return export_block(memory->layers->top, memory->address, {wait}); }));
}

void pin(Block& block) {
  block.live()->check_not_resizing();
  block.pinned = block.live();
}

nb::ndarray<nb::array_api> to_array(const Block& block, int device_type, int device_id) {
  auto view = std::make_unique<View>(block.live());
  void* address = view->address();
  const nb::capsule owner(view.get(), [](void* held) noexcept { delete static_cast<View*>(held); });
  static_cast<void>(view.release());
  return {address, {block.size}, owner, {}, nb::dtype<std::uint8_t>(), device_type, device_id};
}

/// The copy is on the C++ heap, so it needs no room in the pool and keeps nothing of it alive.
nb::ndarray<nb::array_api> copy_to_array(const Block& block) {
  constexpr std::align_val_t kDlpackAlignment{256};
  if (!block.live()->allocator().device()->info().host_accessible) {
    throw nb::buffer_error("the host cannot address this device's memory");
  }
  const View view(block.live());
  void* const copy = operator new(block.size, kDlpackAlignment);
  const nb::capsule owner(copy,
                          [](void* held) noexcept { operator delete(held, kDlpackAlignment); });
  if (block.size != 0) {
    const GilRelease release;
    std::memcpy(copy, view.address(), block.size);
  }
  return {copy, {block.size}, owner, {}, nb::dtype<std::uint8_t>(), nb::device::cpu::value};
}

/// DLPack wants a copy to say so, which nanobind cannot. Before version 1 there are no flags.
void mark_as_copy(const nb::capsule& capsule) {
  struct VersionedTensorHead {
    std::uint32_t version[2];
    void* context;
    void (*deleter)(void*);
    std::uint64_t flags;
  };
  constexpr std::uint64_t kIsCopied = 2;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") == 0) return;
  static_cast<VersionedTensorHead*>(capsule.data())->flags |= kIsCopied;
}

/// How numpy.ndarray(buffer=...) asks. It releases the buffer at once and keeps the object that it
/// was given, not the exporter, so nothing tells us when the array dies.
constexpr int kNdarrayRequest = PyBUF_ANY_CONTIGUOUS | PyBUF_WRITABLE;

int get_buffer(PyObject* self, Py_buffer* buffer, int flags) noexcept {
  buffer->obj = nullptr;
  try {
    if (!nb::inst_ready(self)) throw nb::buffer_error("buffers come from Pool.allocate");
    Block& block = *nb::inst_ptr<Block>(self);
    if (!block.live()->allocator().device()->info().host_accessible) {
      throw nb::buffer_error("the host cannot address this device's memory");
    }
    const std::shared_ptr<Memory> memory = block.live();
    const auto view = std::make_shared<View>(memory);
    if (flags == kNdarrayRequest && !block.view) block.view = view;
    // torch.frombuffer releases the buffer at once and keeps only its exporter. So each export has
    // a stand-in for one, and counts as a view for as long as that lives.
    const nb::object exporter = nb::cast(Block{block.size, memory, nullptr, view});
    // Consumers take a null address for an error, even with no bytes behind it.
    void* address = block.size == 0 ? view.get() : view->address();
    return PyBuffer_FillInfo(buffer, exporter.ptr(), address, static_cast<Py_ssize_t>(block.size),
                             0, flags);
  } catch (const Failure& failure) {
    PyErr_SetString(PyExc_BufferError, failure.error.message());
  } catch (nb::python_error& interruption) {
    interruption.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_BufferError, error.what());
  }
  return -1;
}

// NumPy holds on to a buffer only if its type has this slot.
void release_buffer(PyObject* /*self*/, Py_buffer* /*buffer*/) noexcept {}

PyType_Slot buffer_slots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(get_buffer)},
                              {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
                              {0, nullptr}};

}  // namespace

void bind_block(nb::module_& module) {
  nb::class_<Block>(module, "Block", nb::type_slots(buffer_slots))
      .def("__init__", allocate, nb::arg("stack"), nb::arg("size"), nb::arg("alignment"),
           nb::arg("stream").none(), nb::arg("tag"), nb::arg("group").none(), nb::arg("retry"),
           nb::arg("optional"), nb::arg("max_bytes").none())
      .def_ro("size", &Block::size, "The bytes that were asked for.")
      .def_ro("max_bytes", &Block::max_bytes, "The size that it has addresses for, or None.")
      .def_prop_ro(
          "address",
          [](const Block& block) {
            return reinterpret_cast<std::uintptr_t>(block.live()->address);
          },
          "Where the memory starts on its device; 0 if it is empty.")
      .def_prop_ro(
          "freed", [](const Block& block) { return !block.memory; }, "Whether it has been freed.")
      .def("_resize", resize)
      .def("_release", release)
      .def("_record_use", [](const Block& block,
                             const StreamObject& stream) { record_use(block, *stream.stream); })
      .def("_record_use_by_handle",
           [](const Block& block, std::uintptr_t handle) {
             record_use(block, StreamRef::bare(reinterpret_cast<NativeStream>(handle)));
           })
      .def("_export", export_handle)
      .def("_pin", pin)
      .def("_array", to_array)
      .def("_copied_array", copy_to_array);
  module.def("mark_as_dlpack_copy", mark_as_copy);
}

}  // namespace snugfit::python
