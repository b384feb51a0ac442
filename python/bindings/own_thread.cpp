#include "own_thread.hpp"

#include <nanobind/nanobind.h>
#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <thread>

namespace snugfit::python {
namespace {

// At exit Python frees the states of daemon threads, which may still be inside a framework.
std::atomic<std::size_t> running_readings{0};
std::atomic<bool> python_is_exiting{false};
thread_local bool this_thread_runs_exit = false;

void stop_other_threads_readings() {
  this_thread_runs_exit = true;
  python_is_exiting = true;
  while (running_readings != 0) std::this_thread::yield();
}

}  // namespace

OwnThread::OwnThread() noexcept {
  ++running_readings;
  if (!python_is_exiting || this_thread_runs_exit) state_ = PyGILState_GetThisThreadState();
}

OwnThread::~OwnThread() { --running_readings; }

void end_readings_at_exit() {
  nanobind::module_::import_("atexit").attr("register")(
      nanobind::cpp_function(stop_other_threads_readings));
  pthread_atfork(nullptr, nullptr, [] { running_readings = 0; });
}

}  // namespace snugfit::python
