// Puts CuPy's arrays on one pool for each GPU.
//
// CuPy's own pool reuses a block at once on the stream that allocated it, and hands it to another
// only through cudaFree, which waits for the device. It has no way to declare a reader, so programs
// count on that, as they do on PyTorch's.

#include <nanobind/stl/shared_ptr.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "allocator/eviction.hpp"
#include "core/status.hpp"
#include "device/captures.hpp"
#include "device/known_streams.hpp"
#include "hooks.hpp"

namespace snugfit::python {
namespace {

/// What CuPy's own pool gives, and textures need.
constexpr std::size_t kCupyAlignment = 512;

/// One of CuPy's streams. Its handle is touched only during a call that CuPy makes with it, or
/// while it is capturing, so CuPy may destroy it before its blocks are freed.
class CupyStream {
 public:
  CupyStream(int gpu, std::uintptr_t handle)
      : client_(*without_gil([&] { return open_client("cupy", "cuda:" + std::to_string(gpu)); })),
        owner_(unwrap(Stream::borrow(allocator().device(), reinterpret_cast<NativeStream>(handle),
                                     FreesWaitFor::kTheWholeDevice))) {}

  hooks::Client& client() const noexcept { return client_; }
  const Stream& owner() const noexcept { return owner_; }
  Allocator& allocator() const noexcept { return *client_.stack().top; }
  Device& device() const noexcept { return *owner_.device(); }

  /// It may be another library's capture, or one that this stream has joined.
  bool is_capturing() const {
    if (device().is_default_stream(owner_.native())) return false;
    const Result<bool> capturing = device().is_capturing(owner_.native());
    return capturing && *capturing;
  }

  /// By this name the pool finds the graph, and keeps what it uses until it dies.
  StreamRef in_capture() const noexcept { return StreamRef::bare(owner_.native()); }

 private:
  hooks::Client& client_;
  Stream owner_;
};

/// Waits for the GPU, since a graph that was dropped lives on until its launches have finished.
Status give_back_idle_memory(Allocator& allocator, const Stream& whole_device) {
  detail::Timeline& timeline = *detail::timeline_in(StreamRef(whole_device));
  const Status waited = timeline.wait(timeline.now());
  if (!waited) return waited.error().code() == ErrorCode::kCapturing ? Status() : waited;
  SNUGFIT_TRY(allocator.trim({.wait = true}));
  return {};
}

/// From now on, a request of any framework does that before it fails. Needs the GIL.
void expect_graphs(Allocator& allocator) {
  static auto& subscriptions = *new std::map<const Allocator*, Subscription>;
  if (subscriptions.contains(&allocator)) return;
  const auto whole_device = std::make_shared<Stream>(
      unwrap(Stream::borrow(allocator.device(), nullptr, FreesWaitFor::kTheWholeDevice)));
  subscriptions[&allocator] = allocator.on_pressure([&allocator, whole_device](const Pressure&) {
    hooks::Client::complain(give_back_idle_memory(allocator, *whole_device));
  });
}

class CupyBlock {
 public:
  /// `cupys` is CuPy's own object for the stream.
  CupyBlock(std::shared_ptr<CupyStream> stream, nb::handle cupys, std::size_t bytes)
      : stream_(std::move(stream)) {
    note_allocation();
    const bool is_captured = stream_->is_capturing();
    if (is_captured) {
      captured_on_ = nb::borrow(cupys);
      expect_graphs(stream_->allocator());
    }
    const StreamRef on = is_captured ? stream_->in_capture() : stream_->owner();
    PythonCaller caller;
    const Result<void*> block =
        stream_->client().allocate(bytes, {.alignment = kCupyAlignment, .stream = on});
    if (!block) caller.throw_if_interrupted();
    address_ = unwrap(block);
  }
  CupyBlock(const CupyBlock&) = delete;
  CupyBlock& operator=(const CupyBlock&) = delete;

  ~CupyBlock() {
    const GilRelease release;
    StreamRef on = stream_->owner();
    hooks::Client::complain(detail::catching([&]() -> Status {
      for (const detail::FoundCapture& capture : detail::found_captures(stream_->device())) {
        const bool is_on_its_stream = capture.timeline->native() == on.native();
        if (is_on_its_stream && captured_on_) {
          on = stream_->in_capture();  // The graph can use it again.
        } else if (is_on_its_stream || capture.is_this_threads) {
          SNUGFIT_TRY(stream_->allocator().record_use(address_, capture.timeline->ref()));
        }
      }
      return {};
    }));
    stream_->client().deallocate(address_, on);
  }

  std::uintptr_t address() const noexcept { return reinterpret_cast<std::uintptr_t>(address_); }

 private:
  std::shared_ptr<CupyStream> stream_;
  nb::object captured_on_;
  void* address_ = nullptr;
};

/// Announces a capture, from just before it begins. The pool then makes room, and no stream asks
/// how far the whole GPU has come, which would break the capture.
class CupyCapture {
 public:
  explicit CupyCapture(std::shared_ptr<CupyStream> stream) : stream_(std::move(stream)) {
    expect_graphs(stream_->allocator());
    if (pool() == nullptr) return;
    without_gil([&] { return finish_warm_up(); });
    const Group group = without_gil([&] { return pool()->create_group(); });
    detail::ScopeExit release([&] { (void)pool()->release_group(group); });
    without_gil([&] { return pool()->begin_capture(group, stream_->owner()); });
    release.dismiss();
    group_ = group;
  }
  CupyCapture(const CupyCapture&) = delete;
  CupyCapture& operator=(const CupyCapture&) = delete;
  ~CupyCapture() { end(); }

  /// Once it has begun. An array that it uses may be dropped before it has allocated any.
  void find_graph() {
    const Stream& owner = stream_->owner();
    if (const auto graph = unwrap(stream_->device().capture_on(owner.native()))) {
      found_ = detail::graph_timeline(
          detail::known_streams_of(stream_->device()).bare(owner.device(), owner.native()), graph);
    }
  }

  /// The group has no blocks: a graph of CuPy's does not say when it dies, so the driver does.
  void end() noexcept {
    found_.reset();
    const std::optional<Group> group = std::exchange(group_, std::nullopt);
    if (!group) return;
    const GilRelease release;
    hooks::Client::complain(pool()->end_capture(*group));
    hooks::Client::complain(pool()->release_group(*group));
  }

 private:
  BfcAllocator* pool() const noexcept { return stream_->allocator().underlying_pool(); }

  /// On CuPy's own pool a capture takes over what its warm-up freed. Here that memory has to go
  /// back first, which is worth a wait if there is no room for as much again.
  Status finish_warm_up() const {
    const Stats stats = pool()->stats();
    const std::size_t room = detail::room_of(*pool(), /*asks_driver=*/true);
    if (stats.held_bytes <= stats.live_bytes + room) return {};
    return give_back_idle_memory(*pool(), stream_->owner());
  }

  std::shared_ptr<CupyStream> stream_;
  std::optional<Group> group_;
  std::shared_ptr<detail::Timeline> found_;
};

}  // namespace

void bind_cupy_memory(nb::module_& module) {
  nb::class_<CupyStream>(module, "CupyStream")
      .def(nb::init<int, std::uintptr_t>())
      .def_prop_ro("live_bytes", [](const CupyStream& on) { return on.client().live_bytes(); });
  nb::class_<CupyBlock>(module, "CupyBlock")
      .def(nb::init<std::shared_ptr<CupyStream>, nb::handle, std::size_t>())
      .def_prop_ro("address", &CupyBlock::address);
  nb::class_<CupyCapture>(module, "CupyCapture", nb::is_weak_referenceable())
      .def(nb::init<std::shared_ptr<CupyStream>>())
      .def("find_graph", &CupyCapture::find_graph)
      .def("end", &CupyCapture::end);
}

}  // namespace snugfit::python
