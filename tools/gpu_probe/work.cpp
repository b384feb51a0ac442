#include "work.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <functional>
#include <thread>

namespace gpu_probe {
namespace {

// Small enough that several launches are resident at once.
constexpr unsigned kGridBlocks = 32;
constexpr unsigned kBlockThreads = 256;
// Longer than a launch takes, so that the next one is queued in time to overlap.
constexpr std::chrono::nanoseconds kOverlapTime = std::chrono::microseconds(50);

class CopyWork : public Work {
 public:
  explicit CopyWork(const Input& input) : Work(input) {
    for (void*& buffer : read_back_) MUST(cuMemHostAlloc, &buffer, kMostBytes, 0);
  }
  // Queued host functions refer to this object.
  ~CopyWork() override { DRIVER(cuCtxSynchronize)(); }

  void fill(Bytes bytes, std::uint8_t value, int stream) override {
    MUST(cuMemsetD8Async, bytes.address, value, bytes.count, handle(stream));
  }

  void expect(Bytes bytes, std::uint8_t value, int stream) override {
    if (bytes.count > kMostBytes) throw std::length_error("too many bytes to read back");
    MUST(cuMemcpyAsync, address_of(read_back_[stream]), bytes.address, bytes.count, handle(stream));
    on_host(stream, [=, this] {
      const auto* words = static_cast<const std::uint32_t*>(read_back_[stream]);
      const std::size_t count = bytes.count / sizeof *words;
      wrong_words_ += count - std::count(words, words + count, word_of(value));
    });
  }

  void pause(std::chrono::microseconds time, int stream) override {
    using namespace std::chrono_literals;
    on_host(stream, [time] { std::this_thread::sleep_for(std::min(time, 1'000'000us)); });
  }

  Tally take_tally() override {
    MUST(cuCtxSynchronize);
    return {wrong_words_.exchange(0), 0};
  }

 private:
  void on_host(int stream, std::function<void()> function) {
    const CUhostFn call = [](void* kept) { (*static_cast<std::function<void()>*>(kept))(); };
    MUST(cuLaunchHostFunc, handle(stream), call, &functions_.emplace_back(std::move(function)));
  }

  void* read_back_[2] = {};
  std::deque<std::function<void()>> functions_;  ///< Kept, as a graph may call them again.
  std::atomic<unsigned long long> wrong_words_{0};
};

}  // namespace

KernelWork::KernelWork(const Input& input) : Work(input) {
  CUmodule module = nullptr;
  MUST(cuModuleLoad, &module, input.kernel.c_str());
  MUST(cuModuleGetFunction, &kernel_, module, "run_task");
  MUST(cuMemAlloc, &tally_, sizeof(Tally));
  launch({}, 0);  // The first launch may load code, which no timing or capture should see.
  KernelWork::take_tally();
}

void KernelWork::fill(Bytes bytes, std::uint8_t value, int stream) {
  fill_striped(bytes, bytes.address, value, stream);
}

void KernelWork::expect(Bytes bytes, std::uint8_t value, int stream) {
  expect_striped(bytes, bytes.address, value, stream);
}

void KernelWork::fill_striped(Bytes bytes, CUdeviceptr odd_address, std::uint8_t value,
                              int stream) {
  launch({0, bytes.address, odd_address, bytes.count, word_of(value), true}, stream);
}

void KernelWork::expect_striped(Bytes bytes, CUdeviceptr odd_address, std::uint8_t value,
                                int stream) {
  launch({0, bytes.address, odd_address, bytes.count, word_of(value), false}, stream);
}

void KernelWork::pause(std::chrono::microseconds time, int stream) {
  launch({static_cast<std::uint64_t>(std::chrono::nanoseconds(time).count())}, stream);
}

Tally KernelWork::take_tally() {
  Tally tally{};
  MUST(cuCtxSynchronize);
  MUST(cuMemcpyAsync, address_of(&tally), tally_, sizeof tally, handle(0));
  MUST(cuMemsetD8Async, tally_, 0, sizeof tally, handle(0));
  MUST(cuCtxSynchronize);
  return tally;
}

void KernelWork::launch(Task task, int stream) {
  task.tally = reinterpret_cast<Tally*>(tally_);
  CUlaunchConfig config{kGridBlocks, 1, 1, kBlockThreads, 1, 1, 0, handle(stream)};
  CUlaunchAttribute programmatic{CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  if (overlap_) {
    programmatic.value.programmaticStreamSerializationAllowed = 1;
    config.attrs = &programmatic;
    config.numAttrs = 1;
    task.pause_nanoseconds = kOverlapTime.count();
  }
  void* arguments[] = {&task};
  MUST(cuLaunchKernelEx, &config, kernel_, arguments, nullptr);
}

std::unique_ptr<Work> make_work(const Input& input) {
  if (input.kernel.empty()) return std::make_unique<CopyWork>(input);
  return std::make_unique<KernelWork>(input);
}

}  // namespace gpu_probe
