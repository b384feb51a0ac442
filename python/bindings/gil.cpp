#include "gil.hpp"

#include <sys/syscall.h>

#include <atomic>
#include <future>
#include <memory>

namespace snugfit::python {
namespace {

// Only the main thread, which alone handles signals, uses these.
bool is_handling_signals = false;
bool a_call_was_interrupted = false;
bool exits_after_an_interruption = false;

bool is_main_thread() noexcept { return syscall(SYS_gettid) == getpid(); }

void raise_later(nb::python_error error) {
  const auto raise = [](void* held) {
    std::unique_ptr<nb::python_error>(static_cast<nb::python_error*>(held))->restore();
    return -1;
  };
  auto held = std::make_unique<nb::python_error>(std::move(error));
  if (Py_AddPendingCall(raise, held.get()) == 0) static_cast<void>(held.release());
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
  (void)detail::catching([&] {
    raise_later(*std::move(raised_));
    return Status();
  });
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
    a_call_was_interrupted |= has_raised;
    if (has_raised) throw nb::python_error();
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

void watch_for_an_interrupted_exit() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    exits_after_an_interruption =
        a_call_was_interrupted || PySys_GetObject("last_type") == PyExc_KeyboardInterrupt;
  }));
}

}  // namespace snugfit::python
