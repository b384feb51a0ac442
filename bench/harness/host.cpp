#include "harness/host.hpp"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <charconv>
#include <cstdio>
#include <fstream>
#include <stdexcept>
#include <utility>
#include <vector>

#include "harness/clock.hpp"

namespace snugfit::bench {
namespace {

const std::vector<int>& allowed_cpus() {
  static const std::vector<int> cpus = [] {
    cpu_set_t set;
    CPU_ZERO(&set);
    sched_getaffinity(0, sizeof set, &set);
    std::vector<int> found;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &set)) found.push_back(cpu);
    }
    return found;
  }();
  return cpus;
}

void pin(pthread_t thread, int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  pthread_setaffinity_np(thread, sizeof set, &set);
}

void spin_until(const std::atomic<bool>& flag) {
  while (!flag) std::this_thread::yield();
}

}  // namespace

HostMemory host_memory() {
  malloc_trim(0);
  const struct mallinfo2 heap = mallinfo2();
  double total_pages = 0;
  double resident_pages = 0;
  double file_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> total_pages >> resident_pages >> file_pages)) {
    throw std::runtime_error("cannot read /proc/self/statm");
  }
  return {static_cast<double>(heap.uordblks + heap.hblkhd),
          (resident_pages - file_pages) * static_cast<double>(sysconf(_SC_PAGESIZE))};
}

double mutex_pair_nanoseconds(std::size_t pairs) {
  std::mutex mutex;
  const double total = nanoseconds_of([&] {
    for (std::size_t pair = 0; pair < pairs; ++pair) {
      const std::lock_guard lock(mutex);
    }
  });
  return total / static_cast<double>(pairs);
}

std::size_t parse_count(const std::string& text) {
  std::size_t count = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, count);
  if (parsed.ec != std::errc{} || parsed.ptr != end || count == 0) {
    throw std::invalid_argument("not a positive whole number: " + text);
  }
  return count;
}

void print_figures(const Figures& figures) {
  const char* separator = "{";
  for (const auto& figure : figures) {
    std::printf("%s\"%s\": %.15g", std::exchange(separator, ", "), figure.first, figure.second);
  }
  std::printf("}\n");
  std::fflush(stdout);
}

int report_failure(const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}

SecondThread::SecondThread() : thread_([this] { serve(); }) {}

SecondThread::~SecondThread() {
  hand_over({});
  thread_.join();
}

double SecondThread::race(const std::function<void()>& here, const std::function<void()>& there) {
  // The first and last CPUs are different cores under both usual numberings of hyperthreads.
  pin(thread_.native_handle(), allowed_cpus().back());
  pin(pthread_self(), allowed_cpus().front());
  std::atomic<bool> awake = false;
  std::atomic<bool> started = false;
  std::atomic<bool> ended = false;
  hand_over([&] {
    awake = true;
    spin_until(started);
    there();
    ended = true;
  });
  spin_until(awake);
  return wall_nanoseconds_of([&] {
    started = true;
    here();
    spin_until(ended);
  });
}

void SecondThread::hand_over(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  work_ = std::move(work);
  handed_over_.notify_one();
}

void SecondThread::serve() {
  for (;;) {
    std::unique_lock lock(mutex_);
    handed_over_.wait(lock, [this] { return work_.has_value(); });
    const std::function<void()> work = *std::exchange(work_, std::nullopt);
    lock.unlock();
    if (!work) return;
    work();
  }
}

}  // namespace snugfit::bench
