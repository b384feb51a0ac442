#include <chrono>
#include <exception>
#include <thread>

#include "conformance/device/checking.hpp"

namespace snugfit::conformance {
namespace {

constexpr std::uint8_t kLastValue = 24;

/// Two buffers, and enough work on the first that a missing wait shows as wrong bytes.
class SlowWork {
 public:
  static SlowWork on(Device& device) {
    require_streams(device);
    require_copies(device);
    return SlowWork(device);
  }

  void queue(NativeStream stream) const {
    for (std::uint8_t value = 1; value <= kLastValue; ++value) {
      must(device_.fill(*source_, value, bytes_, stream), "fill on a stream");
    }
  }
  void queue_copy_of_result(NativeStream stream) const {
    must(device_.copy(*target_, *source_, bytes_, CopyKind::kDeviceToDevice, stream),
         "copy on a stream");
  }
  void expect_finished(const char* when) const { expect_result(*source_, when); }
  void expect_copied(const char* when) const { expect_result(*target_, when); }

 private:
  explicit SlowWork(Device& device)
      : device_(device),
        bytes_(at_most_largest(device, 4 * kMiB)),
        source_(allocate(device, bytes_)),
        target_(allocate(device, bytes_)) {
    must(device.fill(*source_, 0, bytes_, std::nullopt), "fill");
    must(device.fill(*target_, 0, bytes_, std::nullopt), "fill");
  }

  void expect_result(void* buffer, const char* when) const {
    // The last byte first: reading everything would give late work time to catch up.
    expect_contents(device_, offset(buffer, bytes_ - 1), {kLastValue}, when);
    expect_contents(device_, buffer, Bytes(bytes_, kLastValue), when);
  }

  Device& device_;
  std::size_t bytes_;
  Held<void*> source_;
  Held<void*> target_;
};

void poll_until(const std::function<bool()>& done, const char* otherwise) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  while (!done()) {
    expect(std::chrono::steady_clock::now() < deadline, otherwise);
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void a_synchronized_stream_is_idle(Device& device) {
  require_streams(device);
  Held<NativeStream> stream = create_stream(device);
  const Held<NativeEvent> event = record_event(device, *stream);
  expect(!device.is_per_thread_stream(*stream), "a created stream claims to be per-thread");
  must(device.synchronize_stream(*stream), "synchronize_stream");
  expect(must(device.stream_idle(*stream), "stream_idle"), "a synchronized stream is not idle");
  expect(must(device.event_done(*event), "event_done"), "an idle stream's event is not done");
  stream.release();
}

void a_stream_runs_its_work_in_order(Device& device) {
  const SlowWork work = SlowWork::on(device);
  const Held<NativeStream> stream = create_stream(device);
  work.queue(*stream);
  work.queue_copy_of_result(*stream);
  must(device.synchronize_stream(*stream), "synchronize_stream");
  work.expect_copied("after synchronize_stream");
}

void streams_copy_to_and_from_the_host(Device& device) {
  require_streams(device);
  require_copies(device);
  const Bytes sent = pattern(at_most_largest(device, kMiB + 3), 5);
  Bytes received(sent.size());
  const Held<void*> block = allocate(device, sent.size());
  Held<NativeStream> stream = create_stream(device);
  must(device.copy(*block, sent.data(), sent.size(), CopyKind::kHostToDevice, *stream), "copy");
  must(device.copy(received.data(), *block, sent.size(), CopyKind::kDeviceToHost, *stream), "copy");
  stream.release();
  expect(received == sent, "the bytes changed on their way to the device and back");
}

void an_idle_stream_has_finished_its_work(Device& device) {
  const SlowWork work = SlowWork::on(device);
  const Held<NativeStream> stream = create_stream(device);
  work.queue(*stream);
  poll_until([&] { return must(device.stream_idle(*stream), "stream_idle"); },
             "a stream that is only queried never becomes idle");
  work.expect_finished("once the stream was idle");
}

void a_done_event_follows_the_work_before_it(Device& device) {
  const SlowWork work = SlowWork::on(device);
  const Held<NativeStream> stream = create_stream(device);
  work.queue(*stream);
  const Held<NativeEvent> event = record_event(device, *stream);
  poll_until([&] { return must(device.event_done(*event), "event_done"); },
             "an event that is only queried is never done");
  work.expect_finished("once the event was done");
}

void the_host_can_wait_for_an_event(Device& device) {
  const SlowWork work = SlowWork::on(device);
  const Held<NativeStream> stream = create_stream(device);
  work.queue(*stream);
  const Held<NativeEvent> event = record_event(device, *stream);
  must(device.synchronize_event(*event), "synchronize_event");
  work.expect_finished("after synchronize_event");
  expect(must(device.event_done(*event), "event_done"), "an awaited event is not done");
}

void a_stream_can_wait_for_an_event_that_is_then_released(Device& device) {
  const SlowWork work = SlowWork::on(device);
  const Held<NativeStream> producer = create_stream(device);
  const Held<NativeStream> consumer = create_stream(device);
  work.queue(*producer);
  must(device.wait_event(*consumer, *record_event(device, *producer)), "wait_event");
  work.queue_copy_of_result(*consumer);
  must(device.synchronize_stream(*consumer), "synchronize_stream");
  work.expect_copied("in a copy that waited for an event");
}

void work_and_events_outlive_their_stream(Device& device) {
  const SlowWork work = SlowWork::on(device);
  const NativeStream doomed = must(device.create_stream(), "create_stream");
  work.queue(doomed);
  const Held<NativeEvent> event = record_event(device, doomed);
  must(device.destroy_stream(doomed), "destroy_stream");
  const Held<NativeStream> heir = create_stream(device);
  must(device.wait_event(*heir, *event), "wait_event");
  work.queue_copy_of_result(*heir);
  must(device.synchronize_event(*event), "synchronize_event");
  must(device.synchronize_stream(*heir), "synchronize_stream");
  work.expect_copied("after the stream was destroyed");
}

void use_from_one_thread(Device& device, unsigned seed) {
  for (unsigned round = 0; round < 25; ++round) {
    const Bytes wanted = pattern(at_most_largest(device, 1000 + 997 * round), seed + round);
    Held<void*> block = allocate(device, wanted.size());
    if (device.info().has_copies) write(device, *block, wanted);
    if (device.info().has_streams) {
      const Held<NativeStream> stream = create_stream(device);
      must(device.synchronize_event(*record_event(device, *stream)), "synchronize_event");
    }
    if (device.info().has_copies) expect_contents(device, *block, wanted, "among other threads");
    block.release();
  }
}

void threads_can_share_the_device(Device& device) {
  std::exception_ptr failures[4];
  std::vector<std::thread> threads;
  for (unsigned index = 0; index < std::size(failures); ++index) {
    threads.emplace_back([&, index] {
      try {
        use_from_one_thread(device, 50 * index);
      } catch (const std::exception&) {
        failures[index] = std::current_exception();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

constexpr Check kStreamChecks[] = {
    {"a synchronized stream is idle", a_synchronized_stream_is_idle},
    {"a stream runs its work in order", a_stream_runs_its_work_in_order},
    {"streams copy to and from the host", streams_copy_to_and_from_the_host},
    {"an idle stream has finished its work", an_idle_stream_has_finished_its_work},
    {"a done event follows the work before it", a_done_event_follows_the_work_before_it},
    {"the host can wait for an event", the_host_can_wait_for_an_event},
    {"a stream can wait for an event that is then released",
     a_stream_can_wait_for_an_event_that_is_then_released},
    {"work and events outlive their stream", work_and_events_outlive_their_stream},
    {"threads can share the device", threads_can_share_the_device},
};

}  // namespace

std::span<const Check> stream_checks() { return kStreamChecks; }

}  // namespace snugfit::conformance
