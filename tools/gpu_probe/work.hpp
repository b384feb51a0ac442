#pragma once

#include <chrono>
#include <cstdint>
#include <memory>

#include "driver.hpp"
#include "kernel.hpp"
#include "parts.hpp"

namespace gpu_probe {

struct Bytes {
  CUdeviceptr address;
  std::size_t count;  ///< A multiple of four, and at most Work::kMostBytes.
};

/// Queues writes, checks and pauses on two streams. A capture may record any of them.
class Work {
 public:
  static constexpr std::size_t kMostBytes = 8 * snugfit::kMiB;

  explicit Work(const Input& input)
      : streams{must(snugfit::Stream::create(input.device)),
                must(snugfit::Stream::create(input.device))} {}
  virtual ~Work() = default;

  virtual void fill(Bytes bytes, std::uint8_t value, int stream) = 0;
  /// Counts the words that differ from `value` when the stream gets there.
  virtual void expect(Bytes bytes, std::uint8_t value, int stream) = 0;
  /// Keeps the stream busy, for a second at most.
  virtual void pause(std::chrono::microseconds time, int stream) = 0;
  /// Waits for the device, and starts a new count.
  virtual Tally take_tally() = 0;

  CUstream handle(int stream) const { return handle_of(streams[stream]); }

  const snugfit::Stream streams[2];

 protected:
  static std::uint32_t word_of(std::uint8_t value) { return value * 0x01010101U; }
};

class KernelWork : public Work {
 public:
  explicit KernelWork(const Input& input);

  void fill(Bytes bytes, std::uint8_t value, int stream) override;
  void expect(Bytes bytes, std::uint8_t value, int stream) override;
  void pause(std::chrono::microseconds time, int stream) override;
  Tally take_tally() override;

  /// As fill and expect, in one launch that reaches every other stripe from `odd_address`.
  void fill_striped(Bytes bytes, CUdeviceptr odd_address, std::uint8_t value, int stream);
  void expect_striped(Bytes bytes, CUdeviceptr odd_address, std::uint8_t value, int stream);
  /// Whether launches are programmatic dependent ones, which need compute capability 9.0.
  void overlap_launches(bool overlap) { overlap_ = overlap; }

 private:
  void launch(Task task, int stream);

  CUfunction kernel_ = nullptr;
  CUdeviceptr tally_ = 0;
  bool overlap_ = false;
};

/// Kernels if the input names their file; otherwise the driver's fills, copies and host functions.
std::unique_ptr<Work> make_work(const Input& input);

}  // namespace gpu_probe
