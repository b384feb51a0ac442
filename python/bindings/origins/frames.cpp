#include "frames.hpp"

#include <algorithm>

#if PY_VERSION_HEX < 0x030B0000
#include <frameobject.h>
#else
#define Py_BUILD_CORE
#if PY_VERSION_HEX < 0x030E0000
#include <internal/pycore_frame.h>
#else
#include <internal/pycore_interpframe.h>
#endif
#undef Py_BUILD_CORE
#endif

namespace snugfit::python {
namespace {

constexpr std::size_t kMostFrames = 512;
constexpr int kInstructionBytes = 2;

#if PY_VERSION_HEX < 0x030B0000

void append_frames(const PyThreadState& own, std::vector<Frame>& frames) {
  for (PyFrameObject* each = own.frame; each && frames.size() < kMostFrames; each = each->f_back) {
    frames.push_back({each->f_code, each->f_lasti * kInstructionBytes,
                      each->f_code->co_argcount > 0 ? each->f_localsplus[0] : nullptr});
  }
}

#else

_PyInterpreterFrame* innermost(const PyThreadState& own) {
#if PY_VERSION_HEX < 0x030D0000
  return own.cframe->current_frame;
#else
  return own.current_frame;
#endif
}

PyCodeObject* code_of(_PyInterpreterFrame* frame) {
#if PY_VERSION_HEX < 0x030D0000
  return frame->f_code;
#else
  return _PyFrame_GetCode(frame);
#endif
}

PyObject* first_local(const _PyInterpreterFrame* frame) {
#if PY_VERSION_HEX < 0x030E0000
  return frame->localsplus[0];
#else
  return PyStackRef_AsPyObjectBorrow(frame->localsplus[0]);
#endif
}

void append_frames(const PyThreadState& own, std::vector<Frame>& frames) {
  for (auto* each = innermost(own); each && frames.size() < kMostFrames; each = each->previous) {
    if (_PyFrame_IsIncomplete(each)) continue;
    PyCodeObject* const code = code_of(each);
    frames.push_back({code, _PyInterpreterFrame_LASTI(each) * kInstructionBytes,
                      code->co_argcount > 0 ? first_local(each) : nullptr});
  }
}

#endif

}  // namespace

void read_frames(const PyThreadState* own, std::vector<Frame>& frames) {
  frames.clear();
  if (own != nullptr) append_frames(*own, frames);
  std::ranges::reverse(frames);
}

std::string_view line_table_of(const PyCodeObject& code) noexcept {
  return {PyBytes_AS_STRING(code.co_linetable),
          static_cast<std::size_t>(PyBytes_GET_SIZE(code.co_linetable))};
}

}  // namespace snugfit::python
