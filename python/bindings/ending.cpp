// Has a process do its last acts however it ends: by exit, by os._exit or by a signal.

#include <nanobind/stl/string.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <exception>
#include <future>
#include <string>
#include <system_error>
#include <thread>

#include "core/blocked_signals.hpp"
#include "device/exit_watch.hpp"
#include "hooks.hpp"
#include "last_acts.hpp"
#include "run_report.hpp"

namespace snugfit::python {
namespace {

using namespace std::chrono_literals;
using Duration = std::chrono::nanoseconds;
using SignalHandler = void (*)(int, siginfo_t*, void*);

constexpr int kFatalSignals[] = {SIGHUP, SIGINT, SIGTERM};
// A process that is told to end at once may be stuck, and its streams and files with it.
constexpr Duration kLongestHastyCheck = 10s;
constexpr Duration kLongestHastyWrite = 2s;
constexpr Duration kNoLimit = Duration::max();
constexpr Duration kCtrlCPoll = 20ms;

// These hold process ids, so that a forked child does not take them for its own.
std::atomic<pid_t> awaiting_signal{0};
std::atomic<pid_t> doomed{0};

sem_t signal_came;
siginfo_t fatal_signal;
/// A handler that ours stands in front of, and that ends the process in its own way.
std::atomic<SignalHandler> next_sigterm_handler{nullptr};
std::atomic<bool> ctrl_c_came{false};

[[noreturn]] void die_of(int number) {
  std::signal(number, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, number);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(number);
  _exit(128 + number);  // A container's first process survives its own signals.
}

[[noreturn]] void pass_on(siginfo_t& signal) {
  const SignalHandler next = next_sigterm_handler;
  if (signal.si_signo == SIGTERM && next != nullptr) next(SIGTERM, &signal, nullptr);
  die_of(signal.si_signo);
}

/// While one thread ends the process, no other may get as far as an exit of its own.
void stop_if_doomed() {
  while (doomed == getpid()) pause();
}

/// Runs `act` on a thread of its own, and waits for it until `patience` runs out or Ctrl-C comes.
bool finishes(void (*act)(), Duration patience) {
  try {
    std::packaged_task<void()> task(act);
    const std::future<void> done = task.get_future();
    {
      const detail::BlockedSignals blocked;
      std::thread(std::move(task)).detach();
    }
    for (; patience > 0s && !ctrl_c_came; patience -= kCtrlCPoll) {
      if (done.wait_for(kCtrlCPoll) == std::future_status::ready) return true;
    }
  } catch (const std::exception&) {
    // The process must end all the same.
  }
  return false;
}

/// Returns whether Ctrl-C came meanwhile, which ends the wait.
bool check_guards_unless_interrupted(Duration patience) {
  if (!has_guards()) return false;
  struct sigaction before {};
  sigaction(SIGINT, nullptr, &before);
  // Python's own handler would not run until the wait is over.
  if (before.sa_handler != SIG_IGN) std::signal(SIGINT, [](int) { ctrl_c_came = true; });
  if (!finishes(check_guards, patience)) {
    std::fputs("snugfit guard: the process ends before its blocks could be checked\n", stderr);
  }
  sigaction(SIGINT, &before, nullptr);
  return ctrl_c_came.exchange(false);
}

/// For an end that runs no exit handler of the C library.
void put_files_in_order() {
  const auto act = [] {
    remove_scratch();
    end_traces();
    report_figures();
  };
  // A reader of the trace or the summary is told what is missing.
  (void)finishes(act, kLongestHastyWrite);
}

void act_before_finalising() {
  bool interrupted = is_dying_of_ctrl_c();
  const GilRelease release;
  if (check_guards_unless_interrupted(interrupted ? kLongestHastyCheck : kNoLimit)) {
    // Blocks went unchecked, so the process must not seem to have passed.
    Py_AtExit([] { die_of(SIGINT); });
    interrupted = true;
  }
  // In an orderly exit the library ends the traces later, after the last frees.
  interrupted ? put_files_in_order() : report_figures();
  stop_if_doomed();
}

int act_before_exit(int status) {
  const bool interrupted = check_guards_unless_interrupted(kLongestHastyCheck);
  put_files_in_order();
  if (interrupted) die_of(SIGINT);
  return status_after_damage(status);
}

[[noreturn]] void act_and_exit(int status) {
  if (doomed.exchange(getpid()) == getpid()) stop_if_doomed();
  _exit(act_before_exit(status));
}

void read_damage_log_at_exit() {
  // Python's atexit is not told the status, and runs before the interpreter's last frees.
  on_exit(
      [](int status, void*) {
        remove_scratch();
        // In glibc a second exit goes on with the handlers that are left.
        if (const int settled = status_after_damage(status); settled != status) std::exit(settled);
      },
      nullptr);
}

/// The program should get no further than the signal, but the thread that took it may hold a lock
/// that the last acts need. So it is held for about as long as they take, and then let go.
void hold_interrupted_thread(const siginfo_t& signal) {
  Duration hold = has_guards() ? Duration(1s) : 50ms;
  // A program that signals itself counts on not going on, and seldom holds a lock.
  if (signal.si_pid == getpid()) hold *= 10;
  timespec left{.tv_sec = hold / 1s, .tv_nsec = (hold % 1s).count()};
  while (nanosleep(&left, &left) != 0 && errno == EINTR) {
  }
}

// The last acts take locks, so a thread does them. A Python handler would never run in a busy
// process.
void on_fatal_signal(int number, siginfo_t* signal, void* /*context*/) {
  struct sigaction current {};
  sigaction(number, nullptr, &current);
  // A handler that replaced ours may call it out of courtesy, and does not mean to die of that.
  if (current.sa_sigaction != on_fatal_signal) return;
  // A child that was forked outside Python has no such thread.
  if (awaiting_signal != getpid()) pass_on(*signal);

  const int interrupted_errno = errno;
  if (doomed.exchange(getpid()) != getpid()) {
    fatal_signal = *signal;
    sem_post(&signal_came);
  }
  hold_interrupted_thread(*signal);
  errno = interrupted_errno;
}

void await_fatal_signal() {
  while (sem_wait(&signal_came) != 0) {
  }
  if (doomed != getpid()) return;
  check_guards_unless_interrupted(kLongestHastyCheck);
  put_files_in_order();
  pass_on(fatal_signal);
}

/// A child that was forked by a thread ends when that thread returns, unless another is left.
void stop_awaiting() noexcept {
  if (awaiting_signal.exchange(0) == getpid() && doomed != getpid()) sem_post(&signal_came);
}

void catch_signal(int number) {
  struct sigaction action {};
  action.sa_sigaction = on_fatal_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(number, &action, nullptr);
}

/// It leaves alone each signal that the program handles or ignores.
void catch_fatal_signals() {
  // A container's first process ignores them by default.
  if (getpid() == 1) return;
  if (awaiting_signal != getpid()) {
    sem_init(&signal_came, 0, 0);
    const detail::BlockedSignals blocked;
    try {
      std::thread(await_fatal_signal).detach();
    } catch (const std::system_error&) {
      return;  // With no thread to spare, the signals stay as fatal as they were.
    }
    awaiting_signal = getpid();
    detail::watch_main_thread<stop_awaiting>();
  }
  for (const int number : kFatalSignals) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    if (number == SIGTERM) next_sigterm_handler = nullptr;
    catch_signal(number);
  }
}

/// For a handler that is known never to let the process go on.
void precede_fatal_sigterm_handler() {
  struct sigaction action {};
  sigaction(SIGTERM, nullptr, &action);
  if ((action.sa_flags & SA_SIGINFO) == 0 || action.sa_sigaction == on_fatal_signal) return;
  next_sigterm_handler = action.sa_sigaction;
  catch_signal(SIGTERM);
}

}  // namespace

void bind_ending(nb::module_& module) {
  using WithoutGil = nb::call_guard<GilRelease>;
  const auto text = [](const nb::bytes& bytes) { return std::string(view_of(bytes)); };

  module.def("is_guarded", [](const Stack& stack) { return stack.layers->guard != nullptr; });
  module.def("is_recorded", [](const Stack& stack) { return stack.layers->recorder != nullptr; });
  module.def("watch_guard", [](const Stack& stack) { watch_guard(stack.layers->guard); });
  module.def("watch_trace", [](const Stack& stack) { watch_trace(stack.layers->recorder); });
  module.def("remove_at_end", [=](const nb::bytes& path) { remove_at_end(text(path)); });
  module.def("own_damage_log", [=](const nb::bytes& path) {
    own_damage_log(text(path));
    read_damage_log_at_exit();
  });
  module.def("start_run_report", [=](const nb::bytes& path) { start_run_report(text(path)); });

  module.def("catch_fatal_signals", catch_fatal_signals);
  module.def("precede_fatal_sigterm_handler", precede_fatal_sigterm_handler);
  module.def("prepare_forked_child", [] {
    restart_run_report_in_child();
    catch_fatal_signals();
  });
  module.def("act_before_finalising", act_before_finalising);
  module.def(
      "act_before_exit",
      [](int status) {
        const int settled = act_before_exit(status);
        stop_if_doomed();
        return settled;
      },
      WithoutGil());
  module.def("act_and_exit", act_and_exit, WithoutGil());
}

}  // namespace snugfit::python
