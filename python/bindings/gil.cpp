#include "gil.hpp"

#include <atomic>
#include <future>
#include <memory>
#include <thread>

#include "core/blocked_signals.hpp"
#include "device/exit_watch.hpp"

namespace snugfit::python {
namespace {

using detail::is_main_thread;

std::atomic<int> copying_calls{0};
std::atomic<bool> ctrl_c_ended_a_wait{false};
// Only the main thread, which alone handles signals, uses these.
bool is_handling_signals = false;
bool exits_after_an_interruption = false;

bool ctrl_c_has_its_usual_handler() {
  const nb::module_ signals = nb::module_::import_("_signal");
  return signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"));
}

/// Python looks at its pending calls only between some instructions, and may block before the next.
/// A Ctrl-C that has not been raised within a moment is therefore sent again, which ends a block.
void raise_later(nb::python_error error) {
  struct Pending {
    nb::python_error error;
    std::shared_ptr<std::atomic<bool>> is_taken = std::make_shared<std::atomic<bool>>(false);
  };
  const nb::error_scope on_its_way;
  const bool is_ctrl_c = error.matches(PyExc_KeyboardInterrupt) && ctrl_c_has_its_usual_handler();
  auto pending = std::make_unique<Pending>(Pending{std::move(error)});
  const auto is_taken = pending->is_taken;
  const auto raise = [](void* held) {
    const std::unique_ptr<Pending> due(static_cast<Pending*>(held));
    if (due->is_taken->exchange(true)) return 0;
    due->error.restore();
    return -1;
  };
  if (Py_AddPendingCall(raise, pending.get()) == 0) static_cast<void>(pending.release());
  if (!is_ctrl_c) return;
  const detail::BlockedSignals for_the_main_thread;
  std::thread([is_taken, main = pthread_self()] {
    std::this_thread::sleep_for(detail::Caller::kPatience);
    if (!is_taken->exchange(true)) pthread_kill(main, SIGINT);
  }).detach();
}

/// Hears of an interruption from the thread that waits for this one.
class Deputy final : public detail::Caller {
 public:
  explicit Deputy(const std::atomic<bool>& called_off) : called_off_(called_off) {}

  bool prepare_to_wait() noexcept override { return true; }
  bool is_interrupted() noexcept override { return called_off_; }
  bool collect_garbage() noexcept override {
    return !std::exchange(has_collected_, true) && PythonCaller().collect_garbage();
  }

 private:
  const std::atomic<bool>& called_off_;
  bool has_collected_ = false;
};

/// Gives up at once where waiting would spoil a Ctrl-C or could never end: a signal's handler may
/// drop the very allocator that the interrupted call is running in.
class Destroyer final : public detail::Caller {
 public:
  explicit Destroyer(PythonCaller& python) : python_(python) {}

  bool prepare_to_wait() noexcept override { return python_.prepare_to_wait(); }
  bool is_interrupted() noexcept override {
    return exits_after_an_interruption || is_handling_signals || python_.is_interrupted();
  }

 private:
  PythonCaller& python_;
};

}  // namespace

PythonCaller::~PythonCaller() {
  released_.reset();
  if (!raised_ || !is_main_thread()) return;
  const PyGILState_STATE state = PyGILState_Ensure();
  try {
    raise_later(*std::exchange(raised_, std::nullopt));
  } catch (const std::exception&) {
    // With no memory or thread to spare, there is nobody to tell.
  }
  PyGILState_Release(state);
}

void PythonCaller::release_gil() noexcept {
  if (!released_ && PyGILState_Check() != 0) released_.emplace();
}

// NOLINTNEXTLINE(bugprone-exception-escape): the body throws only what Python raises.
void PythonCaller::run_python(const std::function<void()>& body) noexcept {
  if (raised_) return;
  const PyGILState_STATE state = parking_at_exit(PyGILState_Ensure);
  try {
    const nb::error_scope on_its_way;  // A destructor may be running because of an exception.
    parking_at_exit(body);
  } catch (nb::python_error& error) {
    raised_.emplace(std::move(error));
  }
  PyGILState_Release(state);
}

void PythonCaller::throw_if_interrupted() {
  if (raised_) throw *std::exchange(raised_, std::nullopt);
}

bool PythonCaller::prepare_to_wait() noexcept {
  release_gil();
  return is_main_thread();
}

bool PythonCaller::is_interrupted() noexcept {
  if (!is_main_thread()) return raised_.has_value();
  run_python([] {
    const bool outer = std::exchange(is_handling_signals, true);
    const bool has_raised = PyErr_CheckSignals() != 0;
    is_handling_signals = outer;
    if (!has_raised) return;
    ctrl_c_ended_a_wait = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0;
    throw nb::python_error();
  });
  return raised_.has_value();
}

bool PythonCaller::collect_garbage() noexcept {
  if (std::exchange(has_collected_, true)) return false;
  // Not PyGC_Collect, which does nothing in the many training loops that disable the collector.
  run_python([] {
    const nb::module_ collector = parking_at_exit([] { return nb::module_::import_("gc"); });
    const nb::object collect = collector.attr("collect");
    parking_at_exit([&] { return collect(); });
  });
  return true;
}

Status copying_interruptibly(const std::function<Status()>& call) {
  ++copying_calls;
  const detail::ScopeExit ended([] { --copying_calls; });
  std::atomic<bool> called_off{false};
  const auto outcome = std::make_shared<std::promise<Status>>();
  std::future<Status> done = outcome->get_future();
  const Status waited = detail::interruptibly([&call, &called_off, outcome] {
    const Deputy deputy(called_off);
    outcome->set_value(call());
    return Status();
  });
  if (!waited && waited.error().code() == ErrorCode::kForked) return waited;
  called_off = true;
  return done.get();
}

void destroy_interruptibly(const std::function<void()>& destroy) noexcept {
  PythonCaller python;
  const Destroyer destroyer(python);
  (void)detail::catching([&] {
    return detail::interruptibly([destroy] {
      destroy();
      return Status();
    });
  });
}

void behind_copies(const std::function<void()>& call) noexcept {
  if (copying_calls > 0) return destroy_interruptibly(call);
  PythonCaller().without_gil(call);
}

bool is_dying_of_ctrl_c() noexcept {
  PyObject* const uncaught = PySys_GetObject("last_value");
  return uncaught != nullptr && PyErr_GivenExceptionMatches(uncaught, PyExc_KeyboardInterrupt) != 0;
}

void watch_for_an_interrupted_exit() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(
      [] { exits_after_an_interruption = ctrl_c_ended_a_wait || is_dying_of_ctrl_c(); }));
}

void note_allocation() noexcept { ctrl_c_ended_a_wait.store(false, std::memory_order_relaxed); }

}  // namespace snugfit::python
