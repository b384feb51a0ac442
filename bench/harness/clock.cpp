#include "harness/clock.hpp"

#include <ctime>

namespace snugfit::bench {
namespace {

double nanoseconds_by(clockid_t clock, const std::function<void()>& work) {
  timespec start{};
  timespec end{};
  clock_gettime(clock, &start);
  work();
  clock_gettime(clock, &end);
  return static_cast<double>((end.tv_sec - start.tv_sec) * 1'000'000'000 + end.tv_nsec -
                             start.tv_nsec);
}

}  // namespace

double nanoseconds_of(const std::function<void()>& work) {
  return nanoseconds_by(CLOCK_THREAD_CPUTIME_ID, work);
}

double wall_nanoseconds_of(const std::function<void()>& work) {
  return nanoseconds_by(CLOCK_MONOTONIC, work);
}

}  // namespace snugfit::bench
