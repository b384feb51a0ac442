#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <chrono>
#include <cstdint>
#include <new>
#include <string>

#include "bindings.hpp"
#include "snugfit/sharing.hpp"

namespace snugfit::python {
namespace {

/// Shared by the Python object and its views. The last to go, under the GIL, closes it.
using SharedImport = std::shared_ptr<ImportedBlock>;

struct Import {
  const SharedImport& live() const {
    if (!block) throw nb::value_error("the imported buffer has been closed");
    return block;
  }

  std::size_t size = 0;
  std::string device;
  int ordinal = 0;
  SharedImport block{};
  /// Lasts as long as this object, for consumers that keep it and never say they are done.
  SharedImport pinned{};
};

void open_import(Import* self, std::string_view handle, std::string_view device_name,
                 std::int64_t timeout_ms) {
  Import opened;
  // The device too may go in here, and that waits.
  ImportedBlock block = without_gil([&]() -> Result<ImportedBlock> {
    const Result<std::shared_ptr<Device>> device = open_device(device_name);
    if (!device) return device.error();
    opened.device = (*device)->info().name;
    opened.ordinal = (*device)->info().ordinal;
    return ImportedBlock::open(*device, handle, {.timeout = std::chrono::milliseconds(timeout_ms)});
  });
  opened.size = block.bytes();
  opened.block = {new ImportedBlock(std::move(block)), [](ImportedBlock* last) {
                    if (last->address() == nullptr) return delete last;
                    destroy_interruptibly([last] {
                      const detail::Caller uninterrupted;  // Or it would be left open.
                      delete last;
                    });
                  }};
  new (self) Import(std::move(opened));
}

void release_import(Import& self, bool refuse_views) {
  if (refuse_views && self.block.use_count() > (self.pinned ? 2 : 1)) {
    throw nb::buffer_error("cannot close an imported buffer while a view of it is alive");
  }
  const SharedImport block = std::move(self.block);
  if (block.use_count() != 1) return;
  detail::ScopeExit stay_open([&] { self.block = block; });
  without_gil([&] { return block->close(); });
  stay_open.dismiss();
}

nb::ndarray<nb::array_api> import_to_array(const Import& self) {
  auto view = std::make_unique<SharedImport>(self.live());
  const nb::capsule owner(view.get(),
                          [](void* held) noexcept { delete static_cast<SharedImport*>(held); });
  void* const address = (*view.release())->address();
  return {address,     {self.size}, owner, {}, nb::dtype<std::uint8_t>(), nb::device::cuda::value,
          self.ordinal};
}

}  // namespace

void bind_import(nb::module_& module) {
  nb::class_<Import>(module, "Import")
      .def("__init__", open_import, nb::arg("handle"), nb::arg("device"), nb::arg("timeout_ms"))
      .def_ro("size", &Import::size, "The bytes that were exported.")
      .def_ro("device", &Import::device, "The device's name, such as \"cuda:0\".")
      .def_ro("_ordinal", &Import::ordinal)
      .def_prop_ro(
          "address",
          [](const Import& self) {
            return reinterpret_cast<std::uintptr_t>(self.live()->address());
          },
          "Where the memory starts in this process.")
      .def_prop_ro(
          "closed", [](const Import& self) { return !self.block; }, "Whether it has been closed.")
      .def("_release", release_import)
      .def("_pin", [](Import& self) { self.pinned = self.live(); })
      .def("_array", import_to_array);
}

}  // namespace snugfit::python
