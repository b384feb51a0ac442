#pragma once

#include <Python.h>

#include <string_view>
#include <vector>

// The one place that knows how each version of CPython lays out its frames. The public functions
// make frame objects, which needs the GIL.
namespace snugfit::python {

/// It borrows from the running frame.
struct Frame {
  PyCodeObject* code = nullptr;
  int offset = 0;  ///< For PyCode_Addr2Line.
  /// As `self`. It may be null or a cell, and only the function itself says which.
  PyObject* first_argument = nullptr;
};

/// The calling thread's innermost frames, from the outermost of them in. See OwnThread.
void read_frames(const PyThreadState* own, std::vector<Frame>& frames);

/// What the code's line numbers are worked out from, beside its first one.
std::string_view line_table_of(const PyCodeObject& code) noexcept;

}  // namespace snugfit::python
