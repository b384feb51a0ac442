#include <charconv>
#include <map>

#include "config/suggest.hpp"
#include "core/fork.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "device/backend.hpp"
#include "snugfit/config.hpp"
#include "snugfit/plugin_device.hpp"

namespace snugfit {
namespace {

using detail::Backend;
using detail::catching;
using Opened = detail::OpenedDevice;

/// "source[:ordinal][:pinned|:unified]", where the source is a back end or a plug-in's path.
struct DeviceName : detail::DeviceChoice {
  std::string source;
};

Error lacks(const DeviceName& name, const std::string& what) {
  return Error(ErrorCode::kNotFound, "'" + detail::printable(name.source) + "' has no " + what);
}

Error lacks_memory(const DeviceName& name) {
  return lacks(name, std::string(to_string(name.memory)) + " memory");
}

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

/// Opening a device twice gives one object.
Opened open_shared(const DeviceName& name, const std::function<Opened()>& open) {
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
  const Opened opened = open();
  if (!opened) return opened;
  const std::lock_guard relock(mutex);
  std::weak_ptr<Device>& known = devices[key];
  if (auto device = known.lock()) return device;
  known = *opened;
  return opened;
}

Opened open_plugin(const DeviceName& name) {
  if (name.memory == MemoryType::kUnified) return lacks_memory(name);
  return open_shared(name, [&] {
    return open_plugin_device(name.source, {name.ordinal, name.memory == MemoryType::kPinnedHost});
  });
}

Opened open_built_in(const Backend& backend, const DeviceName& name) {
  if (name.ordinal != 0 && !backend.has_ordinals && !backend.is_made_up) {
    return lacks(name, "device " + std::to_string(name.ordinal));
  }
  if ((name.memory == MemoryType::kPinnedHost && !backend.has_pinned) ||
      (name.memory == MemoryType::kUnified && !backend.has_unified)) {
    return lacks_memory(name);
  }
  if (backend.is_made_up) return backend.open(name);
  return open_shared(name, [&] { return backend.open(name); });
}

Error unknown_device(std::string_view text, const std::string& source) {
  std::vector<std::string_view> names;
  for (const Backend* backend : detail::backends()) names.push_back(backend->name);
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
    if (is_path(name.source) && text.find('\0') == text.npos) return open_plugin(name);
    name.source = detail::lower_case(name.source);
    for (const Backend* backend : detail::backends()) {
      if (backend->name == name.source) return open_built_in(*backend, name);
    }
    return unknown_device(text, name.source);
  });
}

Result<std::vector<DeviceStatus>> list_devices() noexcept {
  return catching([&]() -> Result<std::vector<DeviceStatus>> {
    constexpr int kMostOrdinals = 64;
    std::vector<DeviceStatus> found;
    for (const Backend* backend : detail::backends()) {
      for (int ordinal = 0; ordinal < (backend->has_ordinals ? kMostOrdinals : 1); ++ordinal) {
        std::string name(backend->name);
        if (backend->has_ordinals) name += ":" + std::to_string(ordinal);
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
