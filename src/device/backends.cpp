#include "device/backend.hpp"

namespace snugfit::detail {

extern const Backend kHostBackend, kSimulatedBackend, kCudaBackend, kOpenClBackend;

std::span<const Backend* const> backends() noexcept {
  static constexpr const Backend* kAll[] = {&kHostBackend, &kSimulatedBackend, &kCudaBackend,
                                            &kOpenClBackend};
  return kAll;
}

}  // namespace snugfit::detail
