#include <charconv>
#include <map>

#include "config/suggest.hpp"
#include "core/fork.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "snugfit/config.hpp"
#include "snugfit/cuda_device.hpp"
#include "snugfit/host_device.hpp"
#include "snugfit/opencl_device.hpp"
#include "snugfit/plugin_device.hpp"
#include "snugfit/simulated_device.hpp"

namespace snugfit {
namespace {

using detail::catching;
using Opened = Result<std::shared_ptr<Device>>;

/// "source[:ordinal][:pinned|:unified]", where the source is a back end or a plug-in's path.
struct DeviceName {
  std::string source;
  int ordinal = 0;
  MemoryType memory = MemoryType::kDevice;
};

template <typename Derived>
Opened as_device(Result<std::shared_ptr<Derived>> device) {
  if (!device) return device.error();
  return *std::move(device);
}

Error lacks(const DeviceName& name, const std::string& what) {
  return Error(ErrorCode::kNotFound, "'" + detail::printable(name.source) + "' has no " + what);
}

Error lacks_memory(const DeviceName& name) {
  return lacks(name, std::string(to_string(name.memory)) + " memory");
}

Opened open_host(const DeviceName& name) {
  if (name.ordinal != 0) return lacks(name, "device " + std::to_string(name.ordinal));
  if (name.memory != MemoryType::kDevice) return lacks_memory(name);
  return as_device(HostDevice::create());
}

Opened open_simulated(const DeviceName& name) {
  return as_device(SimulatedDevice::create({.memory_type = name.memory, .ordinal = name.ordinal}));
}

Opened open_cuda(const DeviceName& name) {
  return as_device(CudaDevice::open({.ordinal = name.ordinal, .memory_type = name.memory}));
}

Opened open_opencl(const DeviceName& name) {
  if (name.memory != MemoryType::kDevice) return lacks_memory(name);
  return as_device(OpenClDevice::open({.ordinal = name.ordinal}));
}

Opened open_plugin(const DeviceName& name) {
  if (name.memory == MemoryType::kUnified) return lacks_memory(name);
  return open_plugin_device(name.source, {name.ordinal, name.memory == MemoryType::kPinnedHost});
}

struct Backend {
  std::string_view name;
  Opened (*open)(const DeviceName&);
  bool numbered;  ///< The machine has some number of them.
  bool shared;    ///< Opening one twice gives one object.
};

constexpr Backend kBackends[] = {
    {"host", open_host, false, true},
    {"simulated", open_simulated, false, false},
    {"cuda", open_cuda, true, true},
    {"opencl", open_opencl, true, true},
};

DeviceName parse_name(std::string_view text) {
  DeviceName name;
  const auto suffix = [&] {
    const std::size_t colon = text.rfind(':');
    return colon == text.npos ? std::string() : detail::lower_case(text.substr(colon + 1));
  };
  if (const std::string word = suffix(); word == "pinned" || word == "unified") {
    name.memory = word == "pinned" ? MemoryType::kPinnedHost : MemoryType::kUnified;
    text.remove_suffix(word.size() + 1);
  }
  const std::string number = suffix();
  const char* const end = number.data() + number.size();
  const auto parsed = std::from_chars(number.data(), end, name.ordinal);
  if (parsed.ec == std::errc() && parsed.ptr == end) text.remove_suffix(number.size() + 1);
  name.source = text;
  return name;
}

bool is_path(std::string_view source) {
  return source.find('/') != source.npos || source.ends_with(".so") ||
         source.find(".so.") != source.npos;
}

Opened open_shared(const DeviceName& name, Opened (*open)(const DeviceName&)) {
  using Key = std::tuple<std::string, int, MemoryType>;
  struct OpenDevices {
    detail::ForkSafeMutex mutex{detail::LockRank::kLeaf};
    std::map<Key, std::weak_ptr<Device>> devices;
  };
  auto& [mutex, devices] = detail::process_wide<OpenDevices>();
  const Key key{name.source, name.ordinal, name.memory};
  std::unique_lock lock(mutex);
  if (const auto known = devices.find(key); known != devices.end()) {
    if (auto device = known->second.lock()) return device;
  }
  // Starting a driver is slow and may fork, so it runs unlocked and the first to finish wins.
  lock.unlock();
  const Opened opened = open(name);
  if (!opened) return opened;
  const std::lock_guard relock(mutex);
  std::weak_ptr<Device>& known = devices[key];
  if (auto device = known.lock()) return device;
  known = *opened;
  return opened;
}

Error unknown_device(std::string_view text, const std::string& source) {
  std::vector<std::string_view> names;
  for (const Backend& backend : kBackends) names.push_back(backend.name);
  const std::string start = "unknown device '" + detail::printable(text) + "'";
  for (const std::string_view name : names) {
    if (!source.starts_with(std::string(name) + ":")) continue;
    return Error(ErrorCode::kNotFound,
                 start + "; the form is " + std::string(name) + "[:ORDINAL][:pinned|:unified]");
  }
  return Error(ErrorCode::kNotFound, start + detail::suggest(source, names) +
                                         " (a plug-in's path has a slash or ends in .so)");
}

}  // namespace

Opened open_device(std::string_view text) noexcept {
  return catching([&]() -> Opened {
    DeviceName name = parse_name(detail::strip(text));
    if (is_path(name.source) && text.find('\0') == text.npos) return open_shared(name, open_plugin);
    name.source = detail::lower_case(name.source);
    for (const Backend& backend : kBackends) {
      if (backend.name != name.source) continue;
      return backend.shared ? open_shared(name, backend.open) : backend.open(name);
    }
    return unknown_device(text, name.source);
  });
}

Result<std::vector<DeviceStatus>> list_devices() noexcept {
  return catching([&]() -> Result<std::vector<DeviceStatus>> {
    constexpr int kMostOrdinals = 64;
    std::vector<DeviceStatus> found;
    for (const Backend& backend : kBackends) {
      for (int ordinal = 0; ordinal < (backend.numbered ? kMostOrdinals : 1); ++ordinal) {
        std::string name(backend.name);
        if (backend.numbered) name += ":" + std::to_string(ordinal);
        const Opened device = open_device(name);
        if (device) {
          found.push_back({name, (*device)->info()});
          continue;
        }
        // A device that is there but unusable is listed, and others may follow it.
        const bool exists = device.error().code() != ErrorCode::kNotFound;
        const bool repeats =
            ordinal > 0 && !found.back().info &&
            std::string_view(found.back().info.error().message()) == device.error().message();
        if (ordinal == 0 || (exists && !repeats)) found.push_back({name, device.error()});
        if (!exists || repeats) break;
      }
    }
    return found;
  });
}

}  // namespace snugfit
