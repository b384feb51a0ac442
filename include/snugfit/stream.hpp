#pragma once

#include <memory>

#include "snugfit/device.hpp"
#include "snugfit/result.hpp"

namespace snugfit {

class StreamRef;

namespace detail {
class Timeline;
/// Null unless it names a Stream.
constexpr Timeline* timeline_in(const StreamRef& stream) noexcept;
}  // namespace detail

/// Names the stream of one call: none, a Stream, or a bare native handle. On a device with a
/// default stream, as CUDA has, none means that.
class StreamRef {
 public:
  constexpr StreamRef() noexcept = default;

  /// A handle of the allocator's device that need only be valid during the call. It may be
  /// destroyed and its value reused afterwards, so each free on it records an event.
  static constexpr StreamRef bare(NativeStream native) noexcept {
    return StreamRef(nullptr, native, true);
  }

  /// A bare handle for a free, with cudaFreeAsync's promise: the block's work on the handle that it
  /// was allocated on has finished, or comes before this one's.
  static constexpr StreamRef bare_and_last(NativeStream native) noexcept {
    StreamRef stream = bare(native);
    stream.last_ = true;
    return stream;
  }

  constexpr bool is_none() const noexcept { return timeline_ == nullptr && !bare_; }
  constexpr bool is_bare() const noexcept { return bare_; }
  /// Whether it came from bare_and_last().
  constexpr bool is_last() const noexcept { return last_; }
  constexpr NativeStream native() const noexcept { return native_; }

  friend constexpr bool operator==(const StreamRef&, const StreamRef&) noexcept = default;

 private:
  friend class Stream;
  friend class detail::Timeline;
  friend constexpr detail::Timeline* detail::timeline_in(const StreamRef& stream) noexcept;
  constexpr StreamRef(detail::Timeline* timeline, NativeStream native, bool bare) noexcept
      : timeline_(timeline), native_(native), bare_(bare) {}

  detail::Timeline* timeline_ = nullptr;
  NativeStream native_ = nullptr;
  bool bare_ = false;
  bool last_ = false;
};

constexpr detail::Timeline* detail::timeline_in(const StreamRef& stream) noexcept {
  return stream.timeline_;
}

/// What must finish before a block that was freed on a stream goes to another, or is unmapped.
enum class FreesWaitFor {
  kTheStream,  ///< And those that were named to record_use.
  /// PyTorch's contract, for programs that do not declare every reader. The caller must announce
  /// every capture in the process, and keep live what a graph uses outside the graph's own group.
  kTheWholeDevice,
};

/// A queue of device work. While the object lives it vouches that its native stream does, which
/// lets a free on it do without an event. Blocks and allocators may outlive it.
class Stream {
 public:
  /// A new stream of the device, which is destroyed with the result.
  static Result<Stream> create(std::shared_ptr<Device> device) noexcept;
  /// Wraps the caller's stream, which must outlive the result. A per-thread handle cannot be
  /// vouched for, and behaves as a bare one.
  static Result<Stream> borrow(std::shared_ptr<Device> device, NativeStream native,
                               FreesWaitFor frees = FreesWaitFor::kTheStream) noexcept;

  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  /// Does not wait: queued work still runs.
  ~Stream();

  const std::shared_ptr<Device>& device() const noexcept { return device_; }
  NativeStream native() const noexcept { return ref_.native(); }
  operator StreamRef() const noexcept { return ref_; }

  /// Blocks the host until the work queued so far has finished.
  Status synchronize() const noexcept;
  /// Makes later work here wait for what `other` has queued so far, without blocking the host.
  Status wait_for(const Stream& other) const noexcept;

 private:
  Stream(std::shared_ptr<Device> device, NativeStream native, FreesWaitFor frees);
  void swap(Stream& other) noexcept;

  std::shared_ptr<Device> device_;
  std::shared_ptr<detail::Timeline> timeline_;
  StreamRef ref_;
  bool owned_ = false;
};

}  // namespace snugfit
