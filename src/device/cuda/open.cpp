#include <array>
#include <cstdio>
#include <vector>

#include "device/cuda/memory_device.hpp"
#include "device/host/system_memory.hpp"

namespace snugfit {
namespace detail::cuda {
namespace {

constexpr int kFirstVersionWithMapping = 10020;

Result<bool> supports(const Driver& cu, CUdevice gpu, CUdevice_attribute attribute) {
  int value = 0;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuDeviceGetAttribute, &value, attribute, gpu));
  return value != 0;
}

/// Sets the page size, or adds to the description why there is none.
Status describe_pages(const Driver& cu, CUdevice gpu, int version, DeviceInfo& info,
                      HandleKind& handle_kind) {
  if (version < kFirstVersionWithMapping || !cu.has_mapping_calls) {
    info.description += "; no page mapping, for which the driver is too old (it needs CUDA 10.2)";
    return {};
  }
  const auto maps = supports(cu, gpu, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
  if (!maps) return maps.error();
  if (!*maps) {
    info.description += "; no page mapping, which the driver does not offer on this GPU";
    return {};
  }
  info.maps_handles_twice = true;  // "Virtual Aliasing Support" in the CUDA programming guide.
  Result<HandleKind> chosen = choose_handle_kind(cu, gpu);
  if (!chosen) return chosen.error();
  handle_kind = *std::move(chosen);
  info.page_bytes = handle_kind.page_bytes;
  info.description += handle_kind.fallback;
  return {};
}

/// As nvidia-smi prints it.
Result<std::string> uuid_of(const Driver& cu, CUdevice gpu) {
  CUuuid uuid{};
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuDeviceGetUuid, &uuid, gpu));
  std::string text = "GPU";
  for (std::size_t index = 0; index < sizeof uuid.bytes; ++index) {
    const bool starts_a_part = index % 2 == 0 && index != 2 && index <= 10;
    std::array<char, 4> digits{};
    std::snprintf(digits.data(), digits.size(), starts_a_part ? "-%02x" : "%02x",
                  static_cast<unsigned char>(uuid.bytes[index]));
    text += digits.data();
  }
  return text;
}

Result<DeviceInfo> describe(const Driver& cu, CUdevice gpu, const CudaDeviceOptions& options,
                            HandleKind& handle_kind) {
  std::array<char, 256> model{};
  int version = 0;
  DeviceInfo info;
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuDeviceGetName, model.data(), model.size() - 1, gpu));
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuDriverGetVersion, &version));
  SNUGFIT_TRY(SNUGFIT_CU(cu, cuDeviceTotalMem, &info.total_bytes, gpu));
  info.description = std::string(model.data()) + ", CUDA " + format_version(version) + " driver";
  info.name = "cuda:" + std::to_string(options.ordinal);
  info.backend = "cuda";
  info.ordinal = options.ordinal;
  info.memory_type = options.memory_type;
  info.host_accessible = options.memory_type != MemoryType::kDevice;
  info.has_copies = true;
  info.has_streams = true;
  info.has_default_stream = true;

  if (options.memory_type == MemoryType::kDevice) {
    SNUGFIT_TRY(describe_pages(cu, gpu, version, info, handle_kind));
  } else if (options.memory_type == MemoryType::kPinnedHost) {
    info.name += ":pinned";
    info.total_bytes = system_memory_bytes();
  } else {
    info.name += ":unified";
    const Result<bool> managed = supports(cu, gpu, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY);
    if (!managed) return managed.error();
    if (!*managed) {
      return Error(ErrorCode::kUnsupported, info.description + " has no unified memory");
    }
  }
  return info;
}

Result<std::shared_ptr<MemoryDevice>> make_device(const Driver& driver,
                                                  const CudaDeviceOptions& options) {
  CUdevice gpu = 0;
  SNUGFIT_TRY(SNUGFIT_CU(driver, cuDeviceGet, &gpu, options.ordinal));
  Result<Context> context = Context::open(driver, gpu, static_cast<CUcontext>(options.context));
  if (!context) return context.error();
  HandleKind handle_kind;
  Result<DeviceInfo> info =
      context->run([&](const Driver& cu) { return describe(cu, gpu, options, handle_kind); });
  if (!info) return info.error();
  Result<std::string> uuid = uuid_of(driver, gpu);
  if (!uuid) return uuid.error();
  return std::make_shared<MemoryDevice>(std::move(*info), std::move(*context),
                                        std::move(handle_kind), std::move(*uuid));
}

/// The living devices: equal options share one, and each is made known to its peers.
class OpenDevices {
 public:
  Result<std::shared_ptr<CudaDevice>> open(const Driver& driver, const CudaDeviceOptions& options) {
    const std::lock_guard lock(mutex_);
    std::erase_if(entries_, [](const Entry& entry) { return entry.device.expired(); });
    for (const Entry& entry : entries_) {
      if (!entry.matches(options)) continue;
      if (std::shared_ptr<CudaDevice> device = entry.device.lock()) return device;
    }
    const Result<std::shared_ptr<MemoryDevice>> device = make_device(driver, options);
    if (!device) return device.error();
    for (const Entry& entry : entries_) {
      const std::shared_ptr<MemoryDevice> other = entry.device.lock();
      if (!other) continue;
      SNUGFIT_TRY(other->grant_peer((*device)->gpu()));
      SNUGFIT_TRY((*device)->grant_peer(other->gpu()));
    }
    entries_.push_back({options, *device});
    return *device;
  }

 private:
  struct Entry {
    bool matches(const CudaDeviceOptions& other) const {
      return options.ordinal == other.ordinal && options.memory_type == other.memory_type &&
             options.context == other.context;
    }

    CudaDeviceOptions options;
    std::weak_ptr<MemoryDevice> device;
  };

  std::vector<Entry> entries_;
  // Between the registries, which open devices under their lock, and the devices' own locks.
  ForkSafeMutex mutex_{LockRank::kAllocator};
};

Result<int> count_gpus(const Driver& driver) {
  int gpus = 0;
  SNUGFIT_TRY(SNUGFIT_CU(driver, cuDeviceGetCount, &gpus));
  if (gpus == 0) return Error(ErrorCode::kNotFound, "no CUDA GPU: the NVIDIA driver sees none");
  return gpus;
}

Result<std::shared_ptr<CudaDevice>> open_device(const Driver& driver,
                                                const CudaDeviceOptions& options) {
  const Result<int> gpus = count_gpus(driver);
  if (!gpus) return gpus.error();
  if (options.ordinal < 0 || options.ordinal >= *gpus) {
    return Error(ErrorCode::kNotFound, "there is no CUDA device " +
                                           std::to_string(options.ordinal) + ": the driver sees " +
                                           std::to_string(*gpus) + ", numbered from 0");
  }
  if (options.memory_type != MemoryType::kDevice && options.memory_type != MemoryType::kUnified &&
      options.memory_type != MemoryType::kPinnedHost) {
    return Error(ErrorCode::kInvalidArgument,
                 std::string("a CUDA device has device, pinned_host or unified memory, not ") +
                     to_string(options.memory_type));
  }
  return process_wide<OpenDevices>().open(driver, options);
}

template <typename Body>
auto with_driver(Body body) noexcept {
  return catching([&]() -> decltype(body(std::declval<const Driver&>())) {
    const DriverPass pass;
    SNUGFIT_TRY(pass.granted());
    const Result<const Driver*> driver = Driver::load();
    if (!driver) return driver.error();
    return body(**driver);
  });
}

}  // namespace
}  // namespace detail::cuda

Result<int> CudaDevice::count() noexcept {
  return detail::cuda::with_driver(detail::cuda::count_gpus);
}

Result<std::shared_ptr<CudaDevice>> CudaDevice::open(const CudaDeviceOptions& options) noexcept {
  return detail::cuda::with_driver(
      [&](const auto& driver) { return detail::cuda::open_device(driver, options); });
}

}  // namespace snugfit
