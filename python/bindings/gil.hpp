#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>
#include <functional>
#include <optional>

#include "core/caller.hpp"

// How a call into the library lives with the interpreter: its lock, its signals and its exit.
namespace snugfit::python {

namespace nb = nanobind;

/// Runs `body`, which takes the GIL or runs Python code. Before 3.14 that ends a daemon thread at
/// exit by unwinding its stack, which C++ frames turn into an abort. Later versions park it, too.
template <typename Body>
auto parking_at_exit(const Body& body) {
  try {
    return body();
  } catch (const std::exception&) {
    throw;
  } catch (...) {
    for (;;) pause();
  }
}

/// As nb::gil_scoped_release, but safe in a daemon thread at exit.
class GilRelease {
 public:
  GilRelease() noexcept : state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): the body throws no std::exception.
  ~GilRelease() {
    parking_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// While it lives, the library's waits on this thread let go of the GIL and end when a signal's
/// handler raises, and a request that would fail collects garbage first. Unless the handler's
/// exception is thrown from here, it is raised as soon as Python code runs again.
class PythonCaller final : public detail::Caller {
 public:
  PythonCaller() = default;
  PythonCaller(const PythonCaller&) = delete;
  PythonCaller& operator=(const PythonCaller&) = delete;
  ~PythonCaller() override;

  template <typename Call>
  auto without_gil(const Call& call) {
    release_gil();
    const detail::ScopeExit take_it_back([this] { released_.reset(); });
    return call();
  }
  /// Runs Python code in the midst of the call. What it raises interrupts the call, as a signal's
  /// handler does.
  void run_python(const std::function<void()>& body) noexcept;
  void throw_if_interrupted();

  bool prepare_to_wait() noexcept override;
  bool is_interrupted() noexcept override;
  bool collect_garbage() noexcept override;

 private:
  void release_gil() noexcept;

  std::optional<GilRelease> released_;
  std::optional<nb::python_error> raised_;
  bool has_collected_ = false;
};

/// Runs a sleep or a wake. They hold a lock while they copy, under which nobody may take the GIL to
/// look for signals, so another thread runs them. Call it without the GIL.
Status copying_interruptibly(const std::function<Status()>& call);

/// Runs a destructor that waits for queued work. After Ctrl-C it is left to finish by itself.
void destroy_interruptibly(const std::function<void()>& destroy) noexcept;

/// The same for a call that needs the lock which a sleep or a wake on another thread may hold.
void behind_copies(const std::function<void()>& call) noexcept;

/// For an exit handler. After an uncaught KeyboardInterrupt Python finalises, then dies of SIGINT.
bool is_dying_of_ctrl_c() noexcept;
/// An exit after Ctrl-C waits for no queued work, unless the program has gone on to allocate.
void watch_for_an_interrupted_exit();
void note_allocation() noexcept;

}  // namespace snugfit::python
