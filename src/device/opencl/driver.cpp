#include "device/opencl/driver.hpp"

#include "core/status.hpp"
#include "core/text.hpp"
#include "device/shared_library.hpp"

namespace snugfit::detail {
namespace {

constexpr cl_int kNoPlatform = -1001;  // CL_PLATFORM_NOT_FOUND_KHR, from the ICD extension.

struct KnownError {
  cl_int number;
  const char* name;
  ErrorCode code;
};

#define NAMED(number) number, #number
constexpr KnownError kKnownErrors[] = {
    {NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE), ErrorCode::kOutOfMemory},
    {NAMED(CL_OUT_OF_HOST_MEMORY), ErrorCode::kHostMemoryExhausted},
    // Drivers also report a kernel's bad access this way, so it is not taken for lack of memory.
    {NAMED(CL_OUT_OF_RESOURCES), ErrorCode::kDeviceError},
    {NAMED(CL_DEVICE_NOT_AVAILABLE), ErrorCode::kDeviceError},
    {NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST), ErrorCode::kDeviceError},
    {NAMED(CL_MEM_COPY_OVERLAP), ErrorCode::kInvalidArgument},
    {NAMED(CL_INVALID_VALUE), ErrorCode::kInvalidArgument},
    {NAMED(CL_INVALID_CONTEXT), ErrorCode::kInvalidArgument},
    {NAMED(CL_INVALID_COMMAND_QUEUE), ErrorCode::kInvalidArgument},
    {NAMED(CL_INVALID_EVENT), ErrorCode::kInvalidArgument},
    {NAMED(CL_INVALID_EVENT_WAIT_LIST), ErrorCode::kInvalidArgument},
};
#undef NAMED

Result<std::vector<cl_device_id>> devices_of_context(const OpenClDriver& cl, cl_context context) {
  std::size_t bytes = 0;
  SNUGFIT_TRY(opencl_status("clGetContextInfo",
                            cl.clGetContextInfo(context, CL_CONTEXT_DEVICES, 0, nullptr, &bytes)));
  std::vector<cl_device_id> devices(bytes / sizeof(cl_device_id));
  SNUGFIT_TRY(opencl_status(
      "clGetContextInfo",
      cl.clGetContextInfo(context, CL_CONTEXT_DEVICES, bytes, devices.data(), nullptr)));
  return devices;
}

Result<std::vector<cl_device_id>> devices_of_every_platform(const OpenClDriver& cl) {
  std::vector<cl_device_id> devices;
  cl_uint count = 0;
  const cl_int counted = cl.clGetPlatformIDs(0, nullptr, &count);
  if (counted != kNoPlatform) SNUGFIT_TRY(opencl_status("clGetPlatformIDs", counted));
  if (count == 0) return devices;
  std::vector<cl_platform_id> platforms(count);
  SNUGFIT_TRY(
      opencl_status("clGetPlatformIDs", cl.clGetPlatformIDs(count, platforms.data(), nullptr)));
  for (cl_platform_id platform : platforms) {
    // A driver whose hardware is absent must not hide the other platforms.
    if (cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> own(count);
    if (cl.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, own.data(), nullptr) == CL_SUCCESS) {
      devices.insert(devices.end(), own.begin(), own.end());
    }
  }
  return devices;
}

}  // namespace

Status opencl_status(const char* function, cl_int code) {
  if (code == CL_SUCCESS) return {};
  const std::string prefix = std::string(function) + " failed with ";
  for (const KnownError& known : kKnownErrors) {
    if (known.number == code) return Error(known.code, prefix + known.name);
  }
  return Error(ErrorCode::kDeviceError, prefix + "OpenCL error " + std::to_string(code));
}

Result<OpenClDriver> OpenClDriver::load(const std::string& path) {
  const Result<SharedLibrary> library = SharedLibrary::load(path, "OpenCL library");
  if (!library) return library.error();
  OpenClDriver driver;
  const char* absent = nullptr;
#define FIND(name) \
  if (absent == nullptr && !library->find(#name, driver.name)) absent = #name;
  SNUGFIT_OPENCL_FUNCTIONS(FIND)
#undef FIND
  if (absent != nullptr) {
    return Error(ErrorCode::kUnsupported, quoted_path(path) + " lacks " + absent +
                                              "; shared virtual memory needs OpenCL 2.0 or later");
  }
  driver.life = &DriverLife::of(library->identity(), /*survives_fork=*/false);
  return driver;
}

Result<std::vector<cl_device_id>> OpenClDriver::devices(cl_context context) const {
  return context != nullptr ? devices_of_context(*this, context) : devices_of_every_platform(*this);
}

std::string OpenClDriver::device_text(cl_device_id device, cl_device_info question) const {
  char text[1024] = {};
  if (clGetDeviceInfo(device, question, sizeof text - 1, text, nullptr) != CL_SUCCESS) return {};
  return printable(text, 200);
}

}  // namespace snugfit::detail
