#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace snugfit::bench {

/// The process's memory, measured two ways: the heap misses direct mappings, and the resident set
/// misses capacity that was never touched.
struct HostMemory {
  double heap_bytes = 0;
  double resident_bytes = 0;  ///< Anonymous pages only.
};

HostMemory host_memory();

/// What one uncontended std::mutex lock and unlock costs just now.
double mutex_pair_nanoseconds(std::size_t pairs);

/// Reads a positive decimal number from the command line, or throws.
std::size_t parse_count(const std::string& text);

using Figures = std::vector<std::pair<const char*, double>>;

/// Writes one line of JSON to standard output.
void print_figures(const Figures& figures);

/// Prints the error, and returns the program's exit status.
int report_failure(const std::exception& error);

/// A thread that sleeps until it is given work. Timings need one even when it gets none: in a
/// process with a single thread, glibc's locks skip their atomic instructions.
class SecondThread {
 public:
  SecondThread();
  ~SecondThread();

  /// Starts both at once, on different cores, and returns the wall nanoseconds until both end.
  double race(const std::function<void()>& here, const std::function<void()>& there);

 private:
  /// An empty function ends the thread.
  void hand_over(std::function<void()> work);
  void serve();

  std::mutex mutex_;
  std::condition_variable handed_over_;
  std::optional<std::function<void()>> work_;
  std::thread thread_;
};

}  // namespace snugfit::bench
