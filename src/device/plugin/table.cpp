#include "device/plugin/table.hpp"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <string_view>

#include "core/address.hpp"
#include "core/status.hpp"
#include "core/text.hpp"

namespace snugfit::detail {
namespace {

constexpr std::size_t kRequiredBytes = offsetof(snugfit_plugin, open);
constexpr std::size_t kMaxNameBytes = 32;

struct Function {
  const char* name;
  bool given;
};

Error malformed(const std::string& source, const std::string& fault) {
  return Error(ErrorCode::kMalformedInput, source + " " + fault);
}

std::string missing(std::initializer_list<Function> functions) {
  std::string names;
  for (const Function& function : functions) {
    if (!function.given) names += (names.empty() ? "" : ", ") + std::string(function.name) + "()";
  }
  return names;
}

Status check_group(const std::string& source, const char* ability,
                   std::initializer_list<Function> functions) {
  const std::string names = missing(functions);
  const auto given = [](const Function& function) { return function.given; };
  if (names.empty() || std::none_of(functions.begin(), functions.end(), given)) return {};
  return malformed(source, std::string("offers ") + ability + " but lacks " + names);
}

Status check_functions(const snugfit_plugin& table, const std::string& source) {
#define FUNCTION(name) \
  { #name, table.name != nullptr }
  if (const std::string names = missing({FUNCTION(allocate), FUNCTION(deallocate)});
      !names.empty()) {
    return malformed(source, "lacks the required " + names);
  }
  SNUGFIT_TRY(check_group(source, "copies", {FUNCTION(copy), FUNCTION(fill)}));
  SNUGFIT_TRY(check_group(source, "pinned memory",
                          {FUNCTION(allocate_pinned), FUNCTION(deallocate_pinned)}));
  SNUGFIT_TRY(check_group(
      source, "page mapping",
      {FUNCTION(page_bytes), FUNCTION(reserve), FUNCTION(unreserve), FUNCTION(create_handle),
       FUNCTION(release_handle), FUNCTION(map), FUNCTION(unmap)}));
  return check_group(source, "streams",
                     {FUNCTION(create_stream), FUNCTION(destroy_stream), FUNCTION(stream_idle),
                      FUNCTION(record_event), FUNCTION(event_done), FUNCTION(wait_event),
                      FUNCTION(synchronize_event), FUNCTION(release_event)});
#undef FUNCTION
}

Status check_name(const char* given, const std::string& source) {
  if (given == nullptr) return malformed(source, "has no name");
  const std::string_view name(given, strnlen(given, kMaxNameBytes + 1));
  constexpr std::string_view kAllowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  if (!name.empty() && name.size() <= kMaxNameBytes &&
      name.find_first_not_of(kAllowed) == std::string_view::npos) {
    return {};
  }
  return malformed(source, "is named '" + printable(name) + "', but a name is 1 to " +
                               std::to_string(kMaxNameBytes) + " letters, digits, '_' or '-'");
}

}  // namespace

Result<snugfit_plugin> read_plugin_table(const snugfit_plugin& given, const std::string& source) {
  // Every version starts with the size and the version, so those two are safe to read.
  if (given.major_version > SNUGFIT_PLUGIN_MAJOR) {
    return Error(ErrorCode::kUnsupported,
                 source + " needs version " + std::to_string(given.major_version) +
                     " of the plug-in interface, but this snugfit has version " +
                     std::to_string(SNUGFIT_PLUGIN_MAJOR) + "; upgrade snugfit");
  }
  if (given.major_version == 0) {
    return malformed(source, "gives no version; start its table with SNUGFIT_PLUGIN_HEADER");
  }
  if (given.struct_size < kRequiredBytes) {
    return malformed(source, "has a struct_size of " + std::to_string(given.struct_size) +
                                 ", but the required fields take " +
                                 std::to_string(kRequiredBytes) + " bytes");
  }
  snugfit_plugin table{};
  std::memcpy(&table, &given, std::min(sizeof table, round_down(given.struct_size, sizeof(void*))));
  SNUGFIT_TRY(check_name(table.name, source));
  if (table.memory_type < SNUGFIT_MEMORY_DEVICE || table.memory_type > SNUGFIT_MEMORY_UNIFIED) {
    return malformed(source, "has the unknown memory_type " + std::to_string(table.memory_type));
  }
  SNUGFIT_TRY(check_functions(table, source));
  return table;
}

}  // namespace snugfit::detail
