// Work that jumps its queue shows only while earlier work is pending, and the table has no way to
// hold a stream back. So these checks queue a backlog, and try again if it had drained too soon.
#include <algorithm>

#include "check_plugin/plugin_checks.hpp"

namespace snugfit::conformance {
namespace {

constexpr std::uint8_t kBefore = 1;   // What a buffer holds at first.
constexpr std::uint8_t kBacklog = 2;  // What the backlog writes over it.
constexpr std::uint8_t kAfter = 3;    // What is written behind the backlog.

constexpr int kMostDevices = 64;

/// A stream, and a buffer that it can be kept busy writing.
class Backlog {
 public:
  enum class Of { kFills, kCopies };

  static Backlog on(Device& device) {
    require_streams(device);
    require_copies(device);
    return Backlog(device);
  }

  std::size_t bytes() const { return bytes_; }
  void* buffer() const { return *buffer_; }
  NativeStream stream() const { return *stream_; }

  /// `attempt` gets the event at the end of a new backlog, and returns whether that was still
  /// pending when it mattered. A device that runs its work at once never is, and has no queue to
  /// jump.
  void repeat(Of kind, const std::function<bool(NativeEvent end)>& attempt) const {
    constexpr int kTellingAttempts = 3;
    constexpr int kMostAttempts = 10;
    int length = 4;
    for (int attempts = 0, telling = 0; attempts < kMostAttempts && telling < kTellingAttempts;
         ++attempts) {
      must(device_.fill(buffer(), kBefore, bytes_, std::nullopt), "fill");
      for (int index = 0; index < length; ++index) queue(kind);
      if (attempt(*record_event(device_, stream()))) {
        ++telling;
      } else {
        length = std::min(2 * length, 64);
      }
      must(device_.synchronize_stream(stream()), "synchronize_stream");
    }
  }

  /// Queues `work` behind a backlog, and calls `judge` once the stream has run both.
  void put_behind(Of kind, const std::function<Status()>& work,
                  const std::function<void()>& judge) const {
    repeat(kind, [&](NativeEvent end) {
      must(work(), "queueing work");
      const bool pending = !must(device_.event_done(end), "event_done");
      must(device_.synchronize_stream(stream()), "synchronize_stream");
      judge();
      return pending;
    });
  }

 private:
  explicit Backlog(Device& device)
      : device_(device),
        bytes_(at_most_largest(device, 2 * kMiB)),
        source_(allocate(device, bytes_)),
        buffer_(allocate(device, bytes_)),
        stream_(create_stream(device)) {
    must(device.fill(*source_, kBacklog, bytes_, std::nullopt), "fill");
  }

  void queue(Of kind) const {
    must(kind == Of::kFills
             ? device_.fill(buffer(), kBacklog, bytes_, stream())
             : device_.copy(buffer(), *source_, bytes_, CopyKind::kDeviceToDevice, stream()),
         "queueing work");
  }

  Device& device_;
  std::size_t bytes_;
  Held<void*> source_;
  Held<void*> buffer_;
  Held<NativeStream> stream_;
};

/// Drivers often have a short cut for a few bytes.
std::vector<std::size_t> small_and_large(const Backlog& backlog) { return {8, backlog.bytes()}; }

void expect_in_order(const Bytes& found, std::uint8_t wanted, const std::string& work) {
  expect(found == Bytes(found.size(), wanted),
         work + " of " + format_bytes(found.size()) +
             " did not run in its stream's order, behind the work that was queued before it");
}

void a_fill_waits_its_turn(const Subject& subject) {
  Device& device = subject.device;
  const Backlog backlog = Backlog::on(device);
  for (const std::size_t size : small_and_large(backlog)) {
    backlog.put_behind(
        Backlog::Of::kCopies,
        [&] { return device.fill(backlog.buffer(), kAfter, size, backlog.stream()); },
        [&] { expect_in_order(read(device, backlog.buffer(), size), kAfter, "a fill()"); });
  }
}

void every_kind_of_copy_waits_its_turn(const Subject& subject) {
  using enum CopyKind;
  Device& device = subject.device;
  Bytes on_host;  // Before the stream, which may still use it when a check fails.
  const Held<void*> other = allocate(device, at_most_largest(device, 2 * kMiB));
  const Backlog backlog = Backlog::on(device);
  void* const buffer = backlog.buffer();
  for (const std::size_t size : small_and_large(backlog)) {
    const auto copy = [&](void* to, const void* from, CopyKind kind,
                          const std::function<void()>& judge) {
      backlog.put_behind(
          Backlog::Of::kFills, [&] { return device.copy(to, from, size, kind, backlog.stream()); },
          judge);
    };
    on_host.assign(size, kAfter);
    copy(buffer, on_host.data(), kHostToDevice,
         [&] { expect_in_order(read(device, buffer, size), kAfter, "a copy() to the device"); });
    write(device, *other, on_host);
    copy(buffer, *other, kDeviceToDevice, [&] {
      expect_in_order(read(device, buffer, size), kAfter, "a copy() within the device");
    });
    copy(on_host.data(), buffer, kDeviceToHost,
         [&] { expect_in_order(on_host, kBacklog, "a copy() to the host"); });
  }
}

/// Neither device touches the other's memory, which the flag does not promise.
void expect_waits_for(Device& waiter, Device& producer) {
  const std::string claim = "SNUGFIT_PLUGIN_SHARES_EVENTS is set, but a stream of " +
                            waiter.info().name + " does not wait for an event of " +
                            producer.info().name;
  const Backlog backlog = Backlog::on(producer);
  const Held<NativeStream> stream = create_stream(waiter);
  backlog.repeat(Backlog::Of::kFills, [&](NativeEvent end) {
    // The pool releases an event while a stream still waits for it.
    const Status waits = waiter.wait_event(*stream, *record_event(producer, backlog.stream()));
    if (!waits) expect(false, claim + ": " + waits.error().message());
    const bool pending = !must(producer.event_done(end), "event_done");
    must(waiter.synchronize_stream(*stream), "synchronize_stream");
    expect(must(producer.event_done(end), "event_done"), claim);
    return pending;
  });
}

void streams_wait_for_the_events_of_other_devices(const Subject& subject) {
  const DeviceInfo& info = subject.device.info();
  require_streams(subject.device);
  require_copies(subject.device);
  bool has_a_peer = false;
  for (int ordinal = 0; ordinal < kMostDevices; ++ordinal) {
    if (ordinal == info.ordinal) continue;
    const Result<std::shared_ptr<Device>> other = subject.open(ordinal);
    if (!other || (*other)->info().backend != info.backend) break;
    has_a_peer = true;
    expect_waits_for(subject.device, **other);
    expect_waits_for(**other, subject.device);
  }
  require(has_a_peer, "the plug-in shares its events with no other device");
}

constexpr PluginCheck kOrderingChecks[] = {
    {"a fill waits its turn", a_fill_waits_its_turn},
    {"every kind of copy waits its turn", every_kind_of_copy_waits_its_turn},
    {"streams wait for the events of other devices", streams_wait_for_the_events_of_other_devices},
};

}  // namespace

std::span<const PluginCheck> ordering_checks() { return kOrderingChecks; }

}  // namespace snugfit::conformance
