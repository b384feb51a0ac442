#include "support/random_programs/workload.hpp"

#include <algorithm>
#include <thread>

#include "core/address.hpp"
#include "snugfit/host_device.hpp"
#include "support/random_programs/expect.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kSampleBytes = 256;
constexpr std::size_t kSamples = 5;

}  // namespace

Workload::Workload(std::shared_ptr<Device> device, Choices& choices, std::size_t streams)
    : device_(std::move(device)),
      simulated_(dynamic_cast<SimulatedDevice*>(device_.get())),
      choices_(choices) {
  while (device_->info().has_streams && streams_.size() < streams) {
    streams_.push_back(must(Stream::create(device_)));
  }
}

Workload::~Workload() { wait_for_all(); }

std::optional<NativeStream> Workload::native_of(const StreamRef& stream) const {
  if (stream.is_none() && !device_->info().has_default_stream) return std::nullopt;
  return stream.native();
}

void Workload::wait_for_all() {
  if (device_->info().has_default_stream) (void)device_->synchronize_stream(nullptr);
  for (const Stream& stream : streams_) (void)stream.synchronize();
  for (const auto& end : ends_of_dead_streams_) (void)device_->synchronize_event(end.get());
  ends_of_dead_streams_.clear();
}

std::shared_ptr<void> Workload::record(NativeStream stream) {
  return {must(device_->record_event(stream)),
          [device = device_](NativeEvent event) { device->release_event(event); }};
}

void Workload::replace_stream(std::size_t index) {
  ends_of_dead_streams_.push_back(record(streams_[index].native()));
  // The old one goes first, so that the driver may hand out its handle again.
  { const Stream dying = std::move(streams_[index]); }
  streams_[index] = must(Stream::create(device_));
}

void Workload::write(Contents& contents, const StreamRef& stream) {
  if ((!device_->info().has_copies && simulated_ == nullptr) || contents.bytes == 0) return;
  contents.value = last_value_ = static_cast<std::uint8_t>(last_value_ % 255 + 1);
  must(device_->fill(contents.address, *contents.value, contents.bytes, native_of(stream)));
  if (!native_of(stream)) return;
  contents.written = record(stream.native());
  if (simulated_ != nullptr) tickets_.push_back(must(simulated_->queue_work(stream.native())));
}

void Workload::extend(Contents& contents, std::size_t bytes, const StreamRef& stream) {
  const std::size_t old = std::exchange(contents.bytes, bytes);
  if ((!device_->info().has_copies && simulated_ == nullptr) || bytes == old) return;
  must(device_->fill(detail::to_pointer(detail::to_address(contents.address) + old),
                     contents.value.value_or(0), bytes - old, native_of(stream)));
  if (!native_of(stream)) return;
  wait_for_the_write(contents, stream);
  contents.written = record(stream.native());
}

void Workload::write_from_the_host(void* address, std::size_t bytes) {
  if (simulated_ == nullptr || bytes == 0) return;
  const NativeStream unordered = must(simulated_->create_stream());
  simulated_->complete(must(simulated_->queue_work(unordered, {address, bytes})));
  must(simulated_->destroy_stream(unordered));
}

void Workload::wait_for_the_write(const Contents& contents, const StreamRef& stream) {
  if (!contents.written) return;
  must(!native_of(stream) ? device_->synchronize_event(contents.written.get())
                          : device_->wait_event(stream.native(), contents.written.get()));
}

void Workload::read(const Contents& contents, const StreamRef& stream) {
  if (!contents.value || contents.bytes == 0) return;
  wait_for_the_write(contents, stream);
  if (simulated_ != nullptr) {
    must(simulated_->copy(nullptr, contents.address, contents.bytes, CopyKind::kDeviceToHost,
                          native_of(stream)));
    return;
  }
  const std::size_t last = contents.bytes - std::min(contents.bytes, kSampleBytes);
  for (std::size_t sample = 0; sample < (last == 0 ? 1 : kSamples); ++sample) {
    read_sample(contents, last * sample / (kSamples - 1), stream);
  }
}

void Workload::read_sample(const Contents& contents, std::size_t offset, const StreamRef& stream) {
  const std::size_t bytes = std::min(contents.bytes, kSampleBytes);
  readings_.push_back({std::vector<std::uint8_t>(bytes), *contents.value});
  must(device_->copy(readings_.back().bytes.data(),
                     detail::to_pointer(detail::to_address(contents.address) + offset), bytes,
                     CopyKind::kDeviceToHost, native_of(stream)));
}

void Workload::pass_time() {
  if (streams_.empty()) return;
  const Stream& stream = streams_[choices_.below(streams_.size())];
  if (choices_.one_in(4)) {
    must(stream.synchronize());
  } else if (choices_.one_in(4)) {
    must(stream.wait_for(streams_[choices_.below(streams_.size())]));
  } else if (!tickets_.empty()) {
    const std::size_t age = choices_.below(std::min<std::size_t>(tickets_.size(), 32));
    simulated_->complete(tickets_[tickets_.size() - 1 - age]);
  } else if (auto* const host = dynamic_cast<HostDevice*>(device_.get())) {
    must(host->enqueue(stream.native(),
                       [] { std::this_thread::sleep_for(std::chrono::microseconds(500)); }));
  }
}

void Workload::finish() {
  wait_for_all();
  for (const Reading& reading : readings_) {
    expect(reading.bytes == std::vector(reading.bytes.size(), reading.wanted),
           "a block's contents changed while it was in use");
  }
  readings_.clear();
}

}  // namespace snugfit::test
