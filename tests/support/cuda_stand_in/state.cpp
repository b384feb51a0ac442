#include "state.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace cuda_stand_in {
namespace {

constexpr int kViolationExitStatus = 70;

struct Answer {
  CUresult result;
};

struct Failure {
  std::uint64_t countdown = 0;
  CUresult result = CUDA_SUCCESS;
  std::string function;
};

long from_environment(const char* name, long fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::atol(text) : fallback;
}

Offer from_environment(const char* name, Offer fallback) {
  return static_cast<Offer>(from_environment(name, static_cast<long>(fallback)));
}

struct Driver {
  Driver() {
    Config& config = state->config;
    config.gpus = from_environment("CUDA_STAND_IN_GPUS", config.gpus);
    config.memory_bytes = from_environment("CUDA_STAND_IN_MEMORY_MIB", config.memory_bytes >> 20)
                          << 20;
    config.first_gpu_identity = from_environment("CUDA_STAND_IN_FIRST_GPU", 0);
    config.rdma = from_environment("CUDA_STAND_IN_RDMA", config.rdma);
    config.descriptors = from_environment("CUDA_STAND_IN_DESCRIPTORS", config.descriptors);
    config.fabric = from_environment("CUDA_STAND_IN_FABRIC", config.fabric);
  }

  std::mutex mutex;
  std::unique_ptr<State> state = std::make_unique<State>();
  std::map<std::string, std::uint64_t, std::less<>> calls;
  std::string_view function;
  std::vector<std::string> violations;
  Failure failure;
};

Driver& driver() {
  static auto* const instance = new Driver;
  return *instance;
}

std::atomic<bool> forked{false};
std::atomic<bool> was_shut_down{false};

void check_violations_at_exit() {
  shut_down();
  if (forked || from_environment("CUDA_STAND_IN_LENIENT", 0) != 0) return;
  const std::vector<std::string> violations = take_violations();
  for (const std::string& violation : violations) {
    std::fprintf(stderr, "stand-in libcuda: %s\n", violation.c_str());
  }
  if (violations.empty()) return;
  std::fflush(nullptr);
  _exit(kViolationExitStatus);
}

bool fails_now(std::string_view function) {
  Failure& failure = driver().failure;
  const bool spared = function == "cuCtxPopCurrent" || function.starts_with("cuGetError") ||
                      (function == "cuThreadExchangeStreamCaptureMode" &&
                       this_thread().mode == CU_STREAM_CAPTURE_MODE_RELAXED);
  const bool counts = failure.function.empty() ? !spared : failure.function == function;
  return counts && failure.countdown > 0 && --failure.countdown == 0;
}

}  // namespace

State& state() { return *driver().state; }

Thread& this_thread() {
  static std::atomic<std::uint64_t> serials{0};
  // Kept to the end, because destructors call the driver after thread-local objects have gone.
  static auto* const threads = new std::deque<Thread>;
  static std::mutex mutex;
  static thread_local Thread* thread = nullptr;
  if (thread == nullptr) {
    const std::lock_guard lock(mutex);
    thread = &threads->emplace_back(Thread{++serials});
  }
  return *thread;
}

void watch_process() {
  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    std::atexit(check_violations_at_exit);
  });
}

void answer(CUresult result) { throw Answer{result}; }

void report(const char* rule) {
  driver().violations.push_back(std::string(driver().function) + ": " + rule);
}

void require(bool kept, const char* rule, CUresult result) {
  if (kept) return;
  report(rule);
  answer(result);
}

CUresult enter(const char* function, Needs needs, const std::function<void()>& body) {
  if (forked || was_shut_down) {
    std::fprintf(stderr, "stand-in libcuda: %s after %s\n", function, forked ? "fork" : "shutdown");
    std::abort();
  }
  if (this_thread().in_host_function) {  // This thread holds the lock already.
    report("a host function must not call CUDA");
    return CUDA_ERROR_NOT_PERMITTED;
  }
  const std::lock_guard lock(driver().mutex);
  const std::string_view name(function);
  driver().function = name.substr(0, name.find("_v"));
  ++driver().calls[std::string(driver().function)];
  try {
    if (needs != Needs::kNothing) {
      require(state().initialised, "cuInit comes first", CUDA_ERROR_NOT_INITIALIZED);
    }
    if (fails_now(driver().function)) return driver().failure.result;
    if (needs == Needs::kContext && current_context().faulted) return CUDA_ERROR_ILLEGAL_ADDRESS;
    body();
    return CUDA_SUCCESS;
  } catch (const Answer& ended) {
    return ended.result;
  }
}

void reset(const Config& config) {
  const std::lock_guard lock(driver().mutex);
  for (const auto& stream : state().busy_streams) stream->queue.clear();  // Waits form cycles.
  driver().state = std::make_unique<State>();
  state().config = config;
  driver().calls.clear();
  driver().violations.clear();
  driver().failure = {};
  this_thread() = Thread{this_thread().serial};
}

Usage usage() {
  const std::lock_guard lock(driver().mutex);
  Usage usage{.host_bytes = state().host_bytes,
              .handles = state().handles.size(),
              .streams = state().streams.size(),
              .events = state().events.size(),
              .abandoned = state().abandoned};
  for (const auto& [gpu, bytes] : state().device_bytes) usage.device_bytes += bytes;
  for (const auto& [begin, reserved] : state().reservations) usage.reserved_bytes += reserved.bytes;
  for (const auto& [begin, range] : state().ranges) {
    usage.mappings += range.kind == Range::Kind::kMapping || range.kind == Range::Kind::kOpened;
  }
  for (const auto& [id, context] : state().contexts) usage.contexts += context.references > 0;
  return usage;
}

std::uint64_t calls(std::string_view function) {
  const std::lock_guard lock(driver().mutex);
  std::uint64_t total = 0;
  for (const auto& [name, count] : driver().calls) {
    if (function.empty() || function == name) total += count;
  }
  return total;
}

bool overlap(const void* first, const void* second, std::size_t bytes) {
  const std::lock_guard lock(driver().mutex);
  const Id one = id_of(first);
  const Id other = id_of(second);
  return (one < other + bytes && other < one + bytes) || are_aliased({one, bytes}, {other, bytes});
}

std::vector<std::string> take_violations() {
  const std::lock_guard lock(driver().mutex);
  return std::exchange(driver().violations, {});
}

void fail_call(std::uint64_t nth, CUresult result, std::string_view function) {
  const std::lock_guard lock(driver().mutex);
  driver().failure = {nth, result, std::string(function)};
}

bool failure_is_pending() {
  const std::lock_guard lock(driver().mutex);
  return driver().failure.countdown > 0;
}

void stall(CUstream stream, bool stalled) {
  const std::lock_guard lock(driver().mutex);
  find_stream(stream)->stalled = stalled;
}

std::size_t queued_work() {
  const std::lock_guard lock(driver().mutex);
  std::size_t count = 0;
  for (const auto& stream : state().busy_streams) {
    for (const Operation& operation : stream->queue) count += operation.work != nullptr;
  }
  return count;
}

void fault(CUcontext context) {
  const std::lock_guard lock(driver().mutex);
  state().contexts.at(id_of(context)).faulted = true;
}

void shut_down() { was_shut_down = true; }

bool has_shut_down() { return was_shut_down; }

}  // namespace cuda_stand_in
