#include "device/plugin/connection.hpp"

#include <list>

#include "core/fork.hpp"
#include "core/text.hpp"
#include "device/plugin/table.hpp"

namespace snugfit::detail {

struct PluginConnection::Shared {
  struct Registry {
    // Held across open() and close(), so that a plug-in sees them alternate.
    ForkSafeMutex mutex{LockRank::kDevice};
    std::list<Shared> devices;
  };

  static Registry& registry() { return process_wide<Registry>(); }

  const snugfit_plugin* plugin;
  int ordinal;
  void* device = nullptr;
  std::size_t users = 0;
};

PluginConnection::PluginConnection(const snugfit_plugin& table, int ordinal, DriverLife& life)
    : table_(table), name_(table.name + (":" + std::to_string(ordinal))), life_(life) {}

Result<std::unique_ptr<PluginConnection>> PluginConnection::open(const snugfit_plugin& given,
                                                                 int ordinal,
                                                                 const std::string& source) {
  const Result<snugfit_plugin> table = read_plugin_table(given, source);
  if (!table) return table.error();
  if (ordinal < 0 || (ordinal > 0 && table->open == nullptr)) {
    return Error(ErrorCode::kNotFound, source + " has no device " + std::to_string(ordinal));
  }
  DriverLife& life = DriverLife::of(&given, (table->flags & SNUGFIT_PLUGIN_SURVIVES_FORK) != 0);
  std::unique_ptr<PluginConnection> connection(new PluginConnection(*table, ordinal, life));
  SNUGFIT_TRY(connection->check_callable());
  SNUGFIT_TRY(connection->attach(&given, ordinal));
  life.watch_for_exit();
  return connection;
}

Status PluginConnection::attach(const snugfit_plugin* given, int ordinal) {
  Shared::Registry& registry = Shared::registry();
  const std::lock_guard lock(registry.mutex);
  for (Shared& shared : registry.devices) {
    if (shared.plugin == given && shared.ordinal == ordinal) shared_ = &shared;
  }
  if (shared_ == nullptr) {
    std::list<Shared> fresh{{given, ordinal}};
    if (table_.open != nullptr) {
      SNUGFIT_TRY(guarded("open", [&] { return table_.open(ordinal, &fresh.front().device); }));
    }
    shared_ = &fresh.front();
    registry.devices.splice(registry.devices.end(), fresh);
  }
  ++shared_->users;
  device_ = shared_->device;
  return {};
}

PluginConnection::~PluginConnection() {
  if (shared_ == nullptr) return;
  Shared::Registry& registry = Shared::registry();
  const std::lock_guard lock(registry.mutex);
  if (--shared_->users > 0) return;
  if (table_.close != nullptr && life_.callable()) table_.close(device_);
  registry.devices.remove_if([](const Shared& shared) { return shared.users == 0; });
}

const void* PluginConnection::event_scope() const noexcept {
  if ((table_.flags & SNUGFIT_PLUGIN_SHARES_EVENTS) != 0) return shared_->plugin;
  return shared_;
}

Result<std::size_t> PluginConnection::ask(const char* what, std::size_t (*function)(void*)) const {
  std::size_t answer = 0;
  SNUGFIT_TRY(guarded(what, [&] {
    if (function != nullptr) answer = function(device_);
    return SNUGFIT_OK;
  }));
  return answer;
}

void PluginConnection::release_event(void* event) const noexcept {
  if (table_.release_event != nullptr && life_.callable()) table_.release_event(device_, event);
}

Error PluginConnection::blame(ErrorCode code, const char* what, const std::string& fault) const {
  return Error(code, "device " + name_ + ": the plug-in's " + what + "() " + fault);
}

Error PluginConnection::lacks(const char* what) const {
  return blame(ErrorCode::kUnsupported, what, "is not implemented");
}

Error PluginConnection::failure(const char* what, snugfit_status status) const {
  const bool known = status > SNUGFIT_OK && status <= SNUGFIT_HOST_MEMORY_EXHAUSTED;
  const ErrorCode code = known ? static_cast<ErrorCode>(status) : ErrorCode::kDeviceError;
  std::string fault = "failed with ";
  fault += known ? to_string(code) : "status " + std::to_string(status);
  const char* reason = table_.last_error != nullptr ? table_.last_error() : nullptr;
  if (reason != nullptr && *reason != '\0') fault += ": " + printable(reason, 400);
  return blame(code, what, fault);
}

}  // namespace snugfit::detail
