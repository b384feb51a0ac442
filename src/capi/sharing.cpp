#include "snugfit/sharing.hpp"

#include "capi/handles.hpp"

using namespace snugfit;
using namespace snugfit::detail;

struct snugfit_import {
  ImportedBlock block;
};

static_assert(SNUGFIT_HANDLE_SIZE == kMaxHandleLength + 1);

snugfit_status snugfit_export(snugfit_allocator* allocator, void* pointer, uint32_t flags,
                              char* handle) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(allocator);
    SNUGFIT_REQUIRE(handle);
    *handle = '\0';
    SNUGFIT_TRY(check_flags(flags, SNUGFIT_EXPORT_NO_WAIT));
    const Result<std::string> text =
        export_block(allocator->stack.top, pointer, {.wait = flags == 0});
    if (!text) return text.error();
    handle[text->copy(handle, kMaxHandleLength)] = '\0';
    return {};
  });
}

snugfit_status snugfit_import_open(const snugfit_device* device, const char* handle,
                                   uint32_t timeout_ms, snugfit_import** imported) {
  return make_handle(imported, [&]() -> Result<ImportedBlock> {
    SNUGFIT_REQUIRE(device);
    SNUGFIT_REQUIRE(handle);
    ImportOptions options;
    if (timeout_ms != 0) options.timeout = std::chrono::milliseconds(timeout_ms);
    return ImportedBlock::open(device->device, handle, options);
  });
}

snugfit_status snugfit_import_get_block(const snugfit_import* imported, void** pointer,
                                        size_t* bytes) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(imported);
    SNUGFIT_REQUIRE(pointer);
    *pointer = imported->block.address();
    if (bytes != nullptr) *bytes = imported->block.bytes();
    return {};
  });
}

void snugfit_import_destroy(snugfit_import* imported) { delete imported; }
