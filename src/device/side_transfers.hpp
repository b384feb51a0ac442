#pragma once

#include <optional>

#include "core/status.hpp"
#include "snugfit/device.hpp"

namespace snugfit::detail {

/// The library's own copies and fills. They have finished on return, and wait for none of the
/// caller's streams, not even the default one. The owner locks.
class SideTransfers {
 public:
  explicit SideTransfers(Device& device) noexcept : device_(device) {}
  SideTransfers(const SideTransfers&) = delete;
  SideTransfers& operator=(const SideTransfers&) = delete;
  ~SideTransfers() {
    if (stream_) (void)catching([&] { return device_.destroy_stream(*stream_); });
  }

  Status copy(void* to, const void* from, std::size_t bytes, CopyKind kind) {
    return run([&] { return device_.copy(to, from, bytes, kind, stream_); });
  }
  Status fill(void* to, std::uint8_t value, std::size_t bytes) {
    return run([&] { return device_.fill(to, value, bytes, stream_); });
  }

 private:
  template <typename Transfer>
  Status run(Transfer transfer) {
    if (!stream_ && device_.info().has_default_stream) {
      const Result<NativeStream> created = device_.create_stream();
      if (!created) return created.error();
      stream_ = *created;
    }
    SNUGFIT_TRY(transfer());
    return stream_ ? device_.synchronize_stream(*stream_) : Status();
  }

  Device& device_;
  std::optional<NativeStream> stream_;
};

}  // namespace snugfit::detail
