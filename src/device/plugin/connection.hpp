#pragma once

#include <memory>
#include <string>

#include "core/status.hpp"
#include "device/driver_life.hpp"
#include "snugfit/plugin.h"

namespace snugfit::detail {

/// One open device of a plug-in, and the only way into its functions. Connections to the same
/// device share one open() and close(), and so share streams and events.
class PluginConnection {
 public:
  /// `source` names the plug-in in errors.
  static Result<std::unique_ptr<PluginConnection>> open(const snugfit_plugin& given, int ordinal,
                                                        const std::string& source);
  PluginConnection(const PluginConnection&) = delete;
  PluginConnection& operator=(const PluginConnection&) = delete;
  ~PluginConnection();

  const snugfit_plugin& table() const noexcept { return table_; }
  /// "name:ordinal".
  const std::string& name() const noexcept { return name_; }
  /// Equal for connections whose streams can wait for each other's events.
  const void* event_scope() const noexcept;
  Status check_callable() const { return life_.check(name_); }

  /// Calls `function` on this device. `what` is its name.
  template <typename Function, typename... Arguments>
  Status call(const char* what, Function* function, Arguments... arguments) const {
    if (function == nullptr) return lacks(what);
    SNUGFIT_TRY(check_callable());
    return guarded(what, [&] { return function(device_, arguments...); });
  }

  /// The same for giving something back, which succeeds when the driver is out of reach.
  template <typename Function, typename... Arguments>
  Status release(const char* what, Function* function, Arguments... arguments) const {
    return life_.callable() ? call(what, function, arguments...) : Status();
  }

  // The functions that return no status.
  /// One of the device's sizes, such as its page_bytes; 0 if the plug-in lacks `function`.
  Result<std::size_t> ask(const char* what, std::size_t (*function)(void*)) const;
  void release_event(void* event) const noexcept;

  /// An error that blames the plug-in: "device acme:0: allocate() <fault>".
  Error blame(ErrorCode code, const char* what, const std::string& fault) const;

 private:
  struct Shared;

  PluginConnection(const snugfit_plugin& table, int ordinal, DriverLife& life);
  Status attach(const snugfit_plugin* given, int ordinal);
  Error lacks(const char* what) const;
  Error failure(const char* what, snugfit_status status) const;

  template <typename Call>
  Status guarded(const char* what, Call call) const {
    snugfit_status status = SNUGFIT_OK;
    try {
      status = call();
    } catch (...) {  // A plug-in written in C++ may let one slip.
      return blame(ErrorCode::kDeviceError, what, "threw an exception");
    }
    return status == SNUGFIT_OK ? Status() : failure(what, status);
  }

  const snugfit_plugin table_;
  const std::string name_;
  DriverLife& life_;
  Shared* shared_ = nullptr;
  void* device_ = nullptr;
};

}  // namespace snugfit::detail
