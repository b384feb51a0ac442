// Puts ONNX Runtime's sessions on the host pool.
//
// Its Python module holds a private copy of the runtime, which shows its C API only to a library of
// custom operators. So the extension poses as one.

#include <malloc.h>

#include <algorithm>
#include <string>

#include "hooks.hpp"
#include "onnxruntime_abi.hpp"
#include "origins/origins.hpp"
#include "snugfit/memory_resource.hpp"

namespace snugfit::python {
namespace {

// The GIL guards these.
const ort::Api* ort_api = nullptr;
void* ort_environment = nullptr;
std::size_t sessions_starting = 0;

void check_ort(void* status) {
  if (status == nullptr) return;
  const std::string text = ort_api->call<const char*>(ort::kGetErrorMessage, status);
  ort_api->call<void>(ort::kReleaseStatus, status);
  throw Failure{Error(ErrorCode::kUnsupported, "ONNX Runtime refused the hook: " + text)};
}

class SessionAllocator : public ort::Allocator {
 public:
  explicit SessionAllocator(hooks::Client& client) : client_(client) {
    check_ort(ort_api->call(ort::kCreateCpuMemoryInfo, ort::kDeviceAllocator, ort::kDefaultMemory,
                            &memory_info_));
    version = ort::kApiVersion;
    alloc = [](ort::Allocator* self, std::size_t bytes) { return own(self).allocate(bytes); };
    free = [](ort::Allocator* self, void* block) { own(self).release(block); };
    info = [](ort::Allocator* self) { return own(self).memory_info_; };
    reserve = [](ort::Allocator* self, std::size_t bytes) {
      const Tag users = users_tag();
      const TagScope scope(users != Tag() ? users : own(self).weights_);
      return own(self).allocate(bytes);
    };
  }

  /// There can be only one for the CPU.
  void remove_any_from(void* environment) const {
    ort_api->call<void>(ort::kReleaseStatus,
                        ort_api->call(ort::kUnregisterAllocator, environment, memory_info_));
  }

 private:
  static SessionAllocator& own(ort::Allocator* self) {
    return *static_cast<SessionAllocator*>(self);
  }

  /// Null would crash its kernels. An exception becomes an error with the whole text.
  void* allocate(std::size_t bytes) {
    if (bytes == 0) return nullptr;
    const Result<void*> block = client_.allocate(std::max(bytes, bytes + ort::kOverreadBytes));
    if (block) return *block;
    throw AllocationError(Error(
        block.error().code(), "Failed to allocate memory for requested buffer of size " +
                                  std::to_string(bytes) + "\nsnugfit: " + block.error().message()));
  }

  void release(void* block) {
    if (block != nullptr) client_.deallocate(block);
  }

  hooks::Client& client_;
  const Tag weights_{"onnxruntime weights"};
  void* memory_info_ = nullptr;
};

SessionAllocator* session_allocator = nullptr;  // Outputs outlive every static destructor.

// A session keeps the allocator that the environment had as it started. Leaving ours there would
// make a program's own registration fail, and keeping the environment would stop it being replaced
// by one with global thread pools.
void enter_environment() {
  check_ort(ort_api->call(ort::kCreateEnv, ort::kLogWarnings, "snugfit", &ort_environment));
  detail::ScopeExit release([] { ort_api->call<void>(ort::kReleaseEnv, ort_environment); });
  session_allocator->remove_any_from(ort_environment);
  check_ort(ort_api->call(ort::kRegisterAllocator, ort_environment,
                          static_cast<ort::Allocator*>(session_allocator)));
  release.dismiss();
}

void leave_environment() {
  session_allocator->remove_any_from(ort_environment);
  ort_api->call<void>(ort::kReleaseEnv, ort_environment);
}

void begin_session() {
  if (sessions_starting == 0) enter_environment();
  ++sessions_starting;
}

void end_session() {
  if (--sessions_starting != 0) return;
  leave_environment();
#ifdef __GLIBC__
  // Loading left copies of the weights free in the heap. The arena would have grown into those.
  malloc_trim(0);
#endif
}

void install_session_allocator() {
  if (ort_api == nullptr) {
    throw Failure{Error(ErrorCode::kUnsupported, "ONNX Runtime did not show its C API")};
  }
  session_allocator =
      new SessionAllocator(*without_gil([] { return open_client("onnxruntime", "host"); }));
  // If ONNX Runtime refuses, that should stop the hook and not the program's sessions.
  enter_environment();
  leave_environment();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void* RegisterCustomOps(void* /*options*/,
                                                                  const ort::ApiBase* base) {
  ort_api = base->get_api(ort::kApiVersion);
  return nullptr;
}

void bind_onnxruntime_allocator(nb::module_& module) {
  module.def("install_onnxruntime_allocator", install_session_allocator);
  module.def("begin_onnxruntime_session", begin_session);
  module.def("end_onnxruntime_session", end_session);
}

}  // namespace snugfit::python
