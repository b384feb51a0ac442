#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "config/suggest.hpp"
#include "core/status.hpp"
#include "core/text.hpp"
#include "snugfit/config.hpp"

namespace snugfit {
namespace {

using detail::catching;
using detail::lower_case;
using detail::strip;
using std::chrono::milliseconds;
using Text = std::string_view;

Error refuse(Text value, const std::string& why) {
  return Error(ErrorCode::kInvalidArgument, "'" + detail::printable(value) + "' " + why);
}

template <typename T>
Result<T> choice(Text value, std::initializer_list<std::pair<Text, T>> choices) {
  const std::string word = lower_case(value);
  std::vector<Text> names;
  for (const auto& known : choices) {
    if (known.first == word) return known.second;
    names.push_back(known.first);
  }
  return refuse(value, "is not one of its values" + detail::suggest(word, names));
}

Result<bool> on_or_off(Text value) {
  const std::string word = lower_case(value);
  if (word == "on" || word == "true" || word == "yes" || word == "1") return true;
  if (word == "off" || word == "false" || word == "no" || word == "0") return false;
  return refuse(value, "is neither on nor off");
}

struct Quantity {
  double number = 0;
  std::string unit;
};

/// Digits with an optional point, then a unit. Not strtod, which follows the locale.
std::optional<Quantity> quantity(Text value) {
  const Text digits = value.substr(0, value.find_first_not_of("0123456789."));
  Quantity read{0, lower_case(strip(value.substr(digits.size())))};
  const char* const end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, read.number);
  if (parsed.ec != std::errc() || parsed.ptr != end) return std::nullopt;
  return read;
}

Result<milliseconds> duration(Text value) {
  constexpr double kDay = 24 * 3600e3;
  constexpr std::pair<Text, double> kUnits[] = {
      {"ms", 1}, {"s", 1e3}, {"min", 60e3}, {"h", 3600e3}};
  const std::optional<Quantity> read = quantity(value);
  if (read && read->number == 0 && read->unit.empty()) return milliseconds(0);
  for (const auto& unit : kUnits) {
    if (!read || read->unit != unit.first) continue;
    const std::chrono::duration<double, std::milli> time(read->number * unit.second);
    if (time.count() > kDay) return refuse(value, "is longer than a day");
    return std::chrono::round<milliseconds>(time);
  }
  return refuse(value, "is not a time; write it like 100ms, 10s or 2min");
}

Result<Limit> limit(Text value) {
  if (lower_case(value) == "auto") return Limit{};
  if (value.ends_with('%')) {
    const std::optional<Quantity> read = quantity(value);
    if (read && read->unit == "%" && read->number / 100 > 0 && read->number <= 100) {
      return Limit{.fraction = read->number / 100};
    }
    return refuse(value, "is not a percentage above 0 and at most 100");
  }
  if (const auto read = quantity(value);
      read && read->unit.empty() && read->number > 0 && read->number <= 1) {
    return refuse(value, "has no unit; write a share of the device like 80%, or a size like 1GiB");
  }
  const Result<std::size_t> bytes = parse_bytes(value);
  if (!bytes) return bytes.error();
  if (*bytes == 0) return refuse(value, "would allow nothing; the default is limit=auto");
  return Limit{.bytes = *bytes};
}

Result<std::size_t> size_or_auto(Text value) {
  return lower_case(value) == "auto" ? 0 : parse_bytes(value);
}

template <typename T>
Result<std::optional<T>> or_off(Text value, Result<T> (*parse)(Text)) {
  if (lower_case(value) == "off") return std::nullopt;
  const Result<T> read = parse(value);
  if (!read) return read.error();
  return *read;
}

Result<std::string> text(Text value) {
  if (value.find('\0') != Text::npos) return refuse(value, "has a NUL character");
  return std::string(value);
}

Result<std::string> path_or_off(Text value) {
  const Result<bool> on = on_or_off(value);
  if (!on) return text(value);
  if (*on) return refuse(value, "names no file; write it like trace=run.csv");
  return std::string();
}

template <typename T>
Status set(T& field, const Result<T>& value) {
  if (!value) return value.error();
  field = *value;
  return {};
}

struct Option {
  Text key;
  Status (*apply)(Config& config, Text value);
};

constexpr Option kOptions[] = {
    {"device", [](Config& config, Text value) { return set(config.device, text(value)); }},
    {"allocator",
     [](Config& config, Text value) {
       return set(config.allocator,
                  choice<AllocatorKind>(value, {{"auto", AllocatorKind::kAuto},
                                                {"pool", AllocatorKind::kPool},
                                                {"direct", AllocatorKind::kDirect}}));
     }},
    {"limit", [](Config& config, Text value) { return set(config.pool.limit, limit(value)); }},
    {"name", [](Config& config, Text value) { return set(config.pool.name, text(value)); }},
    {"retry_time",
     [](Config& config, Text value) { return set(config.pool.retry_time, duration(value)); }},
    {"mode",
     [](Config& config, Text value) {
       return set(config.pool.mode, choice<PoolMode>(value, {{"auto", PoolMode::kAuto},
                                                             {"pages", PoolMode::kPages},
                                                             {"regions", PoolMode::kRegions}}));
     }},
    {"preallocate",
     [](Config& config, Text value) { return set(config.pool.preallocate, on_or_off(value)); }},
    {"views", [](Config& config, Text value) { return set(config.pool.views, on_or_off(value)); }},
    {"smallest_handle",
     [](Config& config, Text value) {
       return set(config.pool.smallest_handle_bytes, size_or_auto(value));
     }},
    {"largest_handle",
     [](Config& config, Text value) {
       return set(config.pool.largest_handle_bytes, size_or_auto(value));
     }},
    {"idle_threshold",
     [](Config& config, Text value) {
       return set(config.pool.release.idle_threshold_bytes, or_off(value, parse_bytes));
     }},
    {"idle_time",
     [](Config& config, Text value) {
       const bool automatic = lower_case(value) == "auto";
       config.pool.keep_host_memory = !automatic;
       return set(config.pool.release.idle_time, or_off(automatic ? "off" : value, duration));
     }},
    {"captures",
     [](Config& config, Text value) {
       return set(config.pool.captures,
                  choice<Captures>(value, {{"detected", Captures::kDetected},
                                           {"announced", Captures::kAnnounced}}));
     }},
    {"guard", [](Config& config, Text value) { return set(config.guard, on_or_off(value)); }},
    {"red_zone",
     [](Config& config, Text value) {
       return set(config.guard_options.red_zone_bytes, parse_bytes(value));
     }},
    {"quarantine",
     [](Config& config, Text value) {
       return set(config.guard_options.quarantine_bytes, parse_bytes(value));
     }},
    {"trace", [](Config& config, Text value) { return set(config.trace, path_or_off(value)); }},
};

Status apply_option(Config& config, Text typed_key, Text value) {
  std::string key = lower_case(typed_key);
  std::replace(key.begin(), key.end(), '-', '_');
  std::vector<Text> keys;
  for (const Option& option : kOptions) {
    keys.push_back(option.key);
    if (option.key != key) continue;
    if (value.empty()) return refuse(key, "needs a value: write " + key + "=VALUE");
    Status applied = option.apply(config, value);
    if (applied) return applied;
    return Error(applied.error().code(), "option " + key + ": " + applied.error().message());
  }
  if (key.find(':') != key.npos) return refuse(typed_key, "is not of the form key=value");
  return Error(ErrorCode::kInvalidArgument, "unknown option '" + detail::printable(typed_key) +
                                                "'" + detail::suggest(key, keys));
}

/// Takes one value, and the comma after it, from the front of `rest`.
Result<Text> take_value(Text& rest) {
  rest = strip(rest);
  const bool quoted = rest.starts_with('"');
  const std::size_t closing = quoted ? rest.find('"', 1) : 0;
  if (closing == Text::npos) return refuse(rest, "lacks its closing quote");
  const std::size_t comma = std::min(rest.find(',', closing), rest.size());
  const Text value = strip(rest.substr(0, comma));
  rest.remove_prefix(std::min(comma + 1, rest.size()));
  if (!quoted) return value;
  if (value.size() != closing + 1) return refuse(value, "has text after its closing quote");
  return value.substr(1, closing - 1);
}

}  // namespace

Result<Config> parse_config(std::string_view options, const Config& base) noexcept {
  return catching([&]() -> Result<Config> {
    Config config = base;
    while (!options.empty()) {
      const std::size_t end = std::min(options.find_first_of("=,"), options.size());
      const Text key = strip(options.substr(0, end));
      const bool has_value = options.substr(end).starts_with('=');
      options.remove_prefix(std::min(end + 1, options.size()));
      if (key.empty() && !has_value) continue;
      const Result<Text> value = has_value ? take_value(options) : Text();
      if (!value) return value.error();
      SNUGFIT_TRY(apply_option(config, key, *value));
    }
    return config;
  });
}

Result<Config> apply_environment(const Config& base) noexcept {
  return catching([&]() -> Result<Config> {
    // A privileged program must not load plug-ins or write files at its caller's word.
    const char* const options = secure_getenv("SNUGFIT_CONF");
    Result<Config> config = parse_config(options != nullptr ? options : "", base);
    if (!config) {
      return Error(config.error().code(), std::string("SNUGFIT_CONF: ") + config.error().message());
    }
    // Code written for one device's pointers would crash on another's.
    if (!base.device.empty()) config->device = base.device;
    // The program's allocators would otherwise each get the whole limit.
    if (base.pool.limit.budget && !config->pool.limit.budget) {
      config->budget_cap = std::exchange(config->pool.limit, base.pool.limit);
    }
    return config;
  });
}

}  // namespace snugfit
