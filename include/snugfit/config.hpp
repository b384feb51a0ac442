#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "snugfit/bfc_allocator.hpp"
#include "snugfit/direct_allocator.hpp"
#include "snugfit/guard_allocator.hpp"
#include "snugfit/recording_allocator.hpp"

struct snugfit_allocator;

namespace snugfit {

/// Opens "host", "simulated", "cuda:0", "cuda:0:pinned", "cuda:0:unified", "opencl:0" or a
/// plug-in's path. The ordinal defaults to 0. While a device is open its name gives the same
/// object, so that its allocators make room for each other; only "simulated" is new each time.
Result<std::shared_ptr<Device>> open_device(std::string_view name) noexcept;

/// One entry of list_devices.
struct DeviceStatus {
  std::string name;         ///< As open_device takes it.
  Result<DeviceInfo> info;  ///< Or why it cannot be opened.
};

/// Every device found, and for each back end that has none, the reason. It starts the drivers.
Result<std::vector<DeviceStatus>> list_devices() noexcept;

/// Which allocator lies at the bottom of an AllocatorStack.
enum class AllocatorKind {
  kAuto,    ///< The pool, unless the device prefers the direct allocator.
  kPool,    ///< A BfcAllocator.
  kDirect,  ///< A DirectAllocator.
};

/// What an option string says. docs/options.md lists the keys.
struct Config {
  /// For open_device. Empty means "host".
  std::string device{};
  AllocatorKind allocator = AllocatorKind::kAuto;
  /// Also gives the direct allocator its limit, retry time and name, and the guard its retry time.
  PoolOptions pool{};
  bool guard = false;  ///< Put a GuardAllocator over it.
  GuardOptions guard_options{};
  /// The file to record to; empty for none.
  std::string trace{};
  /// A limit that SNUGFIT_CONF gave where `pool.limit` is a budget, which is lowered to it.
  Limit budget_cap{};
};

/// Applies options such as "limit=80%,allocator=direct,guard=on,trace=run.csv" to `base`.
Result<Config> parse_config(std::string_view options, const Config& base = {}) noexcept;

/// Applies SNUGFIT_CONF, which overrides `base` in everything but a device that `base` names and a
/// budget that it shares.
Result<Config> apply_environment(const Config& base = {}) noexcept;

namespace detail {
[[noreturn]] void raise_absent(const RecordingAllocator*);
[[noreturn]] void raise_absent(const GuardAllocator*);
[[noreturn]] void raise_absent(const BfcAllocator*);
[[noreturn]] void raise_absent(const DirectAllocator*);
}  // namespace detail

/// A layer that SNUGFIT_CONF may have taken away. It is null then, and using it throws a
/// BadResultAccess that names the option.
template <typename Layer>
class OptionalLayer : public std::shared_ptr<Layer> {
 public:
  using std::shared_ptr<Layer>::operator=;

  Layer& operator*() const { return *operator->(); }
  Layer* operator->() const {
    if (!*this) detail::raise_absent(this->get());
    return this->get();
  }
};

/// Allocate from `top`. The others are its layers, outermost first, and null where absent.
struct AllocatorStack {
  std::shared_ptr<Allocator> top;
  OptionalLayer<RecordingAllocator> recorder;
  OptionalLayer<GuardAllocator> guard;
  OptionalLayer<BfcAllocator> pool;
  OptionalLayer<DirectAllocator> direct;
};

/// What a handle of the C API stands for, such as the one in the capsule of a Python `Pool`. A copy
/// keeps the allocator alive after the handle has gone.
const AllocatorStack& stack_of(const snugfit_allocator& handle) noexcept;

/// Builds exactly what `config` says, on `device` if one is given. It reads no environment.
Result<AllocatorStack> make_allocator(const Config& config,
                                      std::shared_ptr<Device> device = nullptr) noexcept;

/// parse_config, apply_environment and make_allocator in one call.
Result<AllocatorStack> open_allocator(std::string_view options = "",
                                      std::shared_ptr<Device> device = nullptr) noexcept;

}  // namespace snugfit
