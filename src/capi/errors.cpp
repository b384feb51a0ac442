#include <pthread.h>

#include <new>

#include "capi/boundary.hpp"
#include "snugfit/out_of_memory.hpp"

using namespace snugfit;
using namespace snugfit::detail;

namespace {

// A thread_local object would be dead before the static destructors and exit handlers that may
// still call us, so the error has no destructor, and a thread key disposes of it.
alignas(Error) thread_local unsigned char last_error_storage[sizeof(Error)];
thread_local Error* last_error = nullptr;

void forget_last_error(void* /*key_value*/) {
  if (last_error != nullptr) std::exchange(last_error, nullptr)->~Error();
}

pthread_key_t key;
const bool have_key = pthread_key_create(&key, &forget_last_error) == 0;

}  // namespace

snugfit_status snugfit::detail::remember(const Error& error) noexcept {
  if (last_error != nullptr) {
    *last_error = error;
  } else {
    last_error = new (last_error_storage) Error(error);
    if (have_key) pthread_setspecific(key, last_error);
  }
  return static_cast<snugfit_status>(error.code());
}

snugfit_status snugfit::detail::remember_exception() noexcept {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    return remember(Error::host_memory_exhausted());
  } catch (const std::exception& exception) {
    return remember(Error(ErrorCode::kDeviceError, exception.what()));
  } catch (...) {
    return remember(Error(ErrorCode::kDeviceError, "an unknown exception was thrown"));
  }
}

KeptLastError::KeptLastError() noexcept {
  if (last_error != nullptr) error_.emplace(*last_error);
}

KeptLastError::~KeptLastError() {
  if (error_) {
    remember(*error_);
  } else {
    forget_last_error(nullptr);
  }
}

snugfit_out_of_memory snugfit::detail::figures_of(const OutOfMemoryReport& report) noexcept {
  return {.struct_size = sizeof(snugfit_out_of_memory),
          .cause = static_cast<std::int64_t>(report.cause),
          .requested_bytes = report.requested_bytes,
          .live_bytes = report.live_bytes,
          .held_bytes = report.held_bytes,
          .limit_bytes = report.limit_bytes,
          .largest_free_block = report.largest_free_block,
          .pending_bytes = report.pending_bytes,
          .graph_bytes = report.graph_bytes,
          .pinned_bytes = report.pinned_bytes,
          .shared_bytes = report.shared_bytes,
          .shortfall_bytes = report.shortfall_bytes,
          .imported_bytes = report.imported_bytes};
}

const char* snugfit_version(void) { return SNUGFIT_VERSION; }

const char* snugfit_status_name(snugfit_status status) {
  return status == SNUGFIT_OK ? "ok" : to_string(static_cast<ErrorCode>(status));
}

const char* snugfit_last_error(void) { return last_error != nullptr ? last_error->message() : ""; }

void snugfit_throw_last_error(void) {
  if (last_error != nullptr) last_error->raise();
}

snugfit_status snugfit_last_out_of_memory(snugfit_out_of_memory* report) {
  if (report == nullptr) return SNUGFIT_INVALID_ARGUMENT;
  const OutOfMemoryReport* last = last_error != nullptr ? last_error->report() : nullptr;
  if (last == nullptr) return SNUGFIT_NOT_FOUND;
  const Status written = catching([&] { return write_struct(figures_of(*last), report); });
  return written ? SNUGFIT_OK : SNUGFIT_INVALID_ARGUMENT;
}
