#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <optional>
#include <type_traits>

#include "core/status.hpp"
#include "snugfit/snugfit.h"

/// Refuses a null argument, by name.
#define SNUGFIT_REQUIRE(argument)         \
  if ((argument) == nullptr) [[unlikely]] \
  return ::snugfit::detail::null_argument(#argument)

// What every function of the C API does on the way in and out.
namespace snugfit::detail {

/// Keeps `error` as this thread's last, and returns its code.
snugfit_status remember(const Error& error) noexcept;
/// The same for the exception being handled.
snugfit_status remember_exception() noexcept;

/// Puts this thread's last error back as it was, so that a callback's calls leave no trace.
class KeptLastError {
 public:
  KeptLastError() noexcept;
  KeptLastError(const KeptLastError&) = delete;
  KeptLastError& operator=(const KeptLastError&) = delete;
  ~KeptLastError();

 private:
  std::optional<Error> error_;
};

snugfit_out_of_memory figures_of(const OutOfMemoryReport& report) noexcept;

Error null_argument(const char* name);
Status check_flags(std::uint32_t flags, std::uint32_t known);

/// Runs `body`, which returns a Status, and lets no exception out.
template <typename Body>
snugfit_status at_boundary(Body body) noexcept {
  try {
    const Status status = body();
    return status ? SNUGFIT_OK : remember(status.error());
  } catch (...) {
    return remember_exception();
  }
}

/// Stores the value of a Result that succeeded.
template <typename T>
Status deliver(const Result<T>& result, T* out) {
  if (!result) return result.error();
  *out = *result;
  return {};
}

/// Wraps what `make` returns in a new handle. After a failure `*out` is null.
template <typename Handle, typename Make>
snugfit_status make_handle(Handle** out, Make make) noexcept {
  return at_boundary([&]() -> Status {
    if (out == nullptr) return null_argument("the place for the result");
    *out = nullptr;
    auto made = make();
    if (!made) return made.error();
    *out = new Handle{*std::move(made)};
    return {};
  });
}

Status check_struct_size(std::size_t struct_size);
Status read_struct_bytes(const void* from, std::size_t their_size, void* to, std::size_t our_size);
void write_struct_bytes(const void* from, std::size_t our_size, void* to, std::size_t their_size);

/// Reads a caller's struct of any age into a zeroed one. Null leaves it zero.
template <typename Struct>
Status read_struct(const Struct* given, Struct& ours) {
  if (given == nullptr) return {};
  if (given->struct_size == sizeof(Struct)) [[likely]] {
    ours = *given;
    return {};
  }
  return read_struct_bytes(given, given->struct_size, &ours, sizeof ours);
}

/// Fills in as much as the caller's struct holds, and zeroes the fields that are newer than ours.
template <typename Struct>
Status write_struct(const std::type_identity_t<Struct>& ours, Struct* theirs) {
  SNUGFIT_TRY(check_struct_size(theirs->struct_size));
  write_struct_bytes(&ours, sizeof ours, theirs, theirs->struct_size);
  return {};
}

}  // namespace snugfit::detail
