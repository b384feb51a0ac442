#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <optional>
#include <string>

#include "bindings.hpp"
#include "capi/handles.hpp"

namespace snugfit::python {
namespace {

nb::dict to_dict(const DeviceInfo& info) {
  nb::dict dict;
  dict["name"] = to_str(info.name);
  dict["description"] = to_str(info.description);
  dict["backend"] = to_str(info.backend);
  dict["ordinal"] = info.ordinal;
  dict["memory_type"] = to_string(info.memory_type);
  dict["total_bytes"] = info.total_bytes;
  dict["page_bytes"] = info.page_bytes;
  dict["host_accessible"] = info.host_accessible;
  dict["maps_handles_twice"] = info.maps_handles_twice;
  return dict;
}

nb::dict to_dict(const Stats& stats) {
  nb::dict dict;
  dict["allocation_count"] = stats.allocation_count;
  dict["live_blocks"] = stats.live_blocks;
  dict["live_bytes"] = stats.live_bytes;
  dict["peak_live_bytes"] = stats.peak_live_bytes;
  dict["held_bytes"] = stats.held_bytes;
  dict["peak_held_bytes"] = stats.peak_held_bytes;
  dict["largest_allocation"] = stats.largest_allocation;
  dict["largest_free_block"] = stats.largest_free_block;
  dict["limit_bytes"] = stats.limit_bytes;
  dict["driver_calls"] = stats.driver_calls;
  dict["host_waits"] = stats.host_waits;
  dict["failure_count"] = stats.failure_count;
  return dict;
}

const char* name_of(BlockState state) {
  return state == BlockState::kLive ? "live" : state == BlockState::kFree ? "free" : "pending";
}

nb::tuple take_snapshot(const Stack& stack) {
  const Snapshot snapshot = without_gil([&] { return stack.layers->top->snapshot(); });
  nb::list blocks;
  for (const BlockInfo& block : snapshot.blocks) {
    blocks.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(block.address),
                                 name_of(block.state), block.requested_bytes, block.granted_bytes,
                                 to_str(block.tag.name()), block.max_bytes));
  }
  nb::list regions;
  for (const RegionInfo& region : snapshot.regions) {
    regions.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(region.address), region.bytes));
  }
  nb::list aliases;
  for (const AliasInfo& alias : snapshot.aliases) {
    aliases.append(nb::make_tuple(reinterpret_cast<std::uintptr_t>(alias.address), alias.bytes,
                                  reinterpret_cast<std::uintptr_t>(alias.home)));
  }
  return nb::make_tuple(to_dict(snapshot.stats), blocks, regions, to_list(snapshot.holders),
                        aliases);
}

void open_stack(Stack* self, const nb::bytes& device, std::string_view options,
                std::optional<std::string_view> limit, const nb::bytes& trace, bool environment) {
  Config config = unwrap(parse_config(options));
  if (limit) config = unwrap(parse_config("limit=" + std::string(*limit), config));
  if (device.size() != 0) config.device = view_of(device);
  if (trace.size() != 0) config.trace = view_of(trace);
  if (environment) config = unwrap(apply_environment(config));
  AllocatorStack layers = without_gil([&] { return make_allocator(config); });
  const auto destroy = [](AllocatorStack* last) { destroy_interruptibly([last] { delete last; }); };
  new (self) Stack{{new AllocatorStack(std::move(layers)), destroy}};
}

nb::bytes close_trace(const Stack& stack) {
  const auto& recorder = stack.layers->recorder;
  if (!recorder) {
    throw Failure{Error(ErrorCode::kFailedPrecondition,
                        "this pool is not recording: make it with trace=PATH")};
  }
  without_gil([&] { return recorder->close(); });
  const std::string path = without_gil([&] { return recorder->path(); });
  return nb::bytes(path.data(), path.size());
}

nb::capsule to_capsule(const Stack& stack) {
  struct Handle : snugfit_allocator {
    std::shared_ptr<AllocatorStack> owner;
    // The owner lets go last, as it can wait for queued work without the GIL.
    ~Handle() { stack = {}; }
  };
  snugfit_allocator* const handle = new Handle{{*stack.layers}, stack.layers};
  return nb::capsule(handle, "snugfit_allocator", [](void* pointer) noexcept {
    delete static_cast<Handle*>(static_cast<snugfit_allocator*>(pointer));
  });
}

/// The stream itself waits for nothing, but it may be the last to hold a device, which does.
void destroy_stream(Stream* stream) {
  auto device = std::make_shared<std::shared_ptr<Device>>(stream->device());
  {
    const GilRelease release;
    delete stream;
  }
  if (device->use_count() == 1) destroy_interruptibly([device] { device->reset(); });
}

void open_stream(StreamObject* self, const Stack& stack, std::optional<std::uintptr_t> handle) {
  const auto& device = stack.layers->top->device();
  Stream stream = without_gil([&] {
    return handle ? Stream::borrow(device, reinterpret_cast<NativeStream>(*handle))
                  : Stream::create(device);
  });
  new (self) StreamObject{{new Stream(std::move(stream)), destroy_stream}};
}

void open_group(GroupObject* self, const Stack& stack) {
  const auto& pool = stack.layers->pool;
  if (!pool) throw Failure{Error(ErrorCode::kUnsupported, "the direct allocator has no groups")};
  const Group id = without_gil([&] { return pool->create_group(); });
  new (self) GroupObject{std::make_shared<GroupState>(stack.layers, id)};
}

// Python code that touched a sleeping host page would crash, so views and sleep exclude each other.
void set_asleep(const GroupObject& object, bool asleep, bool keep_contents) {
  GroupState& group = *object.state;
  if (group.is_changing()) {
    throw Failure{Error(ErrorCode::kFailedPrecondition,
                        "another thread is putting this group to sleep or waking it")};
  }
  if (asleep && group.host_views != 0) {
    throw nb::buffer_error(
        "cannot sleep while a view of one of the group's buffers is alive; one made by "
        "numpy.ndarray(buffer=...) counts until its buffer is collected, unlike "
        "numpy.frombuffer's");
  }
  const SleepMode mode = keep_contents ? SleepMode::kKeepContents : SleepMode::kDiscardContents;
  group.changing_in = detail::fork_generation();
  const detail::ScopeExit changed([&] { group.changing_in.reset(); });
  without_gil([&] {
    return copying_interruptibly(
        [&] { return asleep ? group.pool().sleep(group.id, mode) : group.pool().wake(group.id); });
  });
}

nb::list describe_devices() {
  nb::list list;
  for (const DeviceStatus& status : without_gil([] { return list_devices(); })) {
    list.append(nb::make_tuple(to_str(status.name),
                               status.info ? nb::object(to_dict(*status.info))
                                           : nb::object(to_str(status.info.error().message()))));
  }
  return list;
}

}  // namespace

void bind_pool(nb::module_& module) {
  nb::class_<Stack>(module, "Stack")
      .def("__init__", open_stack, nb::arg("device"), nb::arg("options"), nb::arg("limit").none(),
           nb::arg("trace"), nb::arg("environment"))
      .def("info", [](const Stack& stack) { return to_dict(stack.layers->top->device()->info()); })
      .def("stats",
           [](const Stack& stack) {
             return to_dict(without_gil([&] { return Result<Stats>(stack.layers->top->stats()); }));
           })
      .def(
          "reset_peaks", [](const Stack& stack) { stack.layers->top->reset_peaks(); },
          nb::call_guard<GilRelease>())
      .def("trim",
           [](const Stack& stack, bool wait) {
             return without_gil([&] { return stack.layers->top->trim({.wait = wait}); });
           })
      .def("holders",
           [](const Stack& stack) {
             return to_list(without_gil([&] { return stack.layers->top->holders(); }));
           })
      .def(
          "available_bytes",
          [](const Stack& stack) { return stack.layers->top->available_bytes(); },
          nb::call_guard<GilRelease>())
      .def("capsule", to_capsule)
      .def("snapshot", take_snapshot)
      .def("close_trace", close_trace);

  nb::class_<StreamObject>(module, "Stream")
      .def("__init__", open_stream, nb::arg("stack"), nb::arg("handle").none())
      .def("handle",
           [](const StreamObject& self) {
             return reinterpret_cast<std::uintptr_t>(self.stream->native());
           })
      .def(
          "synchronize",
          [](const StreamObject& self) { without_gil([&] { return self.stream->synchronize(); }); })
      .def("wait_for", [](const StreamObject& self, const StreamObject& other) {
        without_gil([&] { return self.stream->wait_for(*other.stream); });
      });

  nb::class_<GroupObject>(module, "Group")
      .def("__init__", open_group)
      .def("asleep", [](const GroupObject& self) { return self.state->is_asleep(); })
      .def("set_asleep", set_asleep);

  module.def("list_devices", describe_devices);
}

}  // namespace snugfit::python
