#pragma once

#include <Python.h>

namespace snugfit::python {

/// Lets a thread read its own Python state without the GIL. Taking that in an allocator can
/// deadlock: PyTorch allocates under locks that the GIL's holder may be waiting for. What only this
/// thread changes stands still meanwhile, but nothing may be written, not even a reference count.
class OwnThread {
 public:
  OwnThread() noexcept;
  OwnThread(const OwnThread&) = delete;
  OwnThread& operator=(const OwnThread&) = delete;
  ~OwnThread();

  /// Null if Python does not know the thread, or may be about to free its state.
  const PyThreadState* state() const noexcept { return state_; }

 private:
  const PyThreadState* state_ = nullptr;
};

/// Call it once, with the GIL.
void end_readings_at_exit();

}  // namespace snugfit::python
