#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "snugfit/simulated_device.hpp"
#include "snugfit/stream.hpp"
#include "support/random_programs/choices.hpp"

namespace snugfit::test {

/// A block's bytes, and what a reader must wait for.
struct Contents {
  void* address = nullptr;
  std::size_t bytes = 0;
  std::optional<std::uint8_t> value{};  ///< Of every byte, once written.
  std::shared_ptr<void> written{};      ///< An event, if a stream wrote them.
};

/// The streams of a random program, and the work it queues on them. Reads are queued too and
/// compared later, so that checking contents does not itself put the streams in order. On a
/// simulated device, which moves no bytes, the device judges the order instead.
class Workload {
 public:
  Workload(std::shared_ptr<Device> device, Choices& choices, std::size_t streams);
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  ~Workload();

  SimulatedDevice* simulated() const { return simulated_; }
  std::size_t stream_count() const { return streams_.size(); }
  const Stream& stream(std::size_t index) const { return streams_[index]; }
  /// Destroys the stream with its work still queued, and makes a new one.
  void replace_stream(std::size_t index);

  void write(Contents& contents, const StreamRef& stream);
  /// Writes only the bytes that the block has gained, and waits for nothing before that.
  void extend(Contents& contents, std::size_t bytes, const StreamRef& stream);
  /// Waits for nothing, and leaves no value. Only a simulated device sees it.
  void write_from_the_host(void* address, std::size_t bytes);
  void read(const Contents& contents, const StreamRef& stream);
  /// Lets some work finish, or holds some up.
  void pass_time();
  /// Waits for all work, and throws if a read saw wrong bytes.
  void finish();

 private:
  struct Reading {
    std::vector<std::uint8_t> bytes;
    std::uint8_t wanted;
  };

  /// None is the default stream where the device has one, and otherwise the host.
  std::optional<NativeStream> native_of(const StreamRef& stream) const;
  std::shared_ptr<void> record(NativeStream stream);
  void wait_for_the_write(const Contents& contents, const StreamRef& stream);
  void read_sample(const Contents& contents, std::size_t offset, const StreamRef& stream);
  void wait_for_all();

  const std::shared_ptr<Device> device_;
  SimulatedDevice* const simulated_;
  Choices& choices_;
  std::vector<Stream> streams_;
  std::vector<std::shared_ptr<void>> ends_of_dead_streams_;
  std::vector<Ticket> tickets_;
  std::deque<Reading> readings_;
  std::uint8_t last_value_ = 0;
};

}  // namespace snugfit::test
