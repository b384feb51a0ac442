#pragma once

#include "support/cuda_stand_in/fixture.hpp"

namespace cuda_stand_in {

inline constexpr std::size_t kPage = Config{}.granularity;

/// There was exactly one violation since the last look, of `rule`.
inline testing::AssertionResult reported(std::string_view rule) {
  const std::vector<std::string> violations = take_violations();
  if (violations.size() == 1 && violations[0].find(rule) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << testing::PrintToString(violations);
}

inline testing::AssertionResult rejected(CUresult result, std::string_view rule) {
  return result != CUDA_SUCCESS ? reported(rule) : testing::AssertionFailure() << "it succeeded";
}

/// For the stand-in's own tests: a current context, a stream and one plain allocation.
class StandIn : public StandInTest {
 protected:
  StandIn() { start({}); }

  void start(const Config& config) {
    reset(config);
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&context, 0));
    ok(cuCtxPushCurrent(context));
    stream = make_stream();
    ok(cuMemAlloc(&plain, kPage));
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  }

  CUdeviceptr reserve(std::size_t pages) {
    CUdeviceptr address = 0;
    ok(cuMemAddressReserve(&address, pages * kPage, 0, 0, 0));
    return address;
  }

  CUmemGenericAllocationHandle create(std::size_t pages) {
    CUmemGenericAllocationHandle made = 0;
    ok(cuMemCreate(&made, pages * kPage, &properties, 0));
    return made;
  }

  CUresult grant(CUdeviceptr address, std::size_t pages, int gpu = 0) {
    CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    access.location.id = gpu;
    return cuMemSetAccess(address, pages * kPage, &access, 1);
  }

  /// That many adjacent, accessible mappings of one page.
  CUdeviceptr map(std::size_t pages) {
    const CUdeviceptr address = reserve(pages);
    for (std::size_t page = 0; page < pages; ++page) {
      ok(cuMemMap(address + page * kPage, kPage, 0, create(1), 0));
    }
    ok(grant(address, pages));
    return address;
  }

  /// A new `handle` of one page, at two adjacent addresses that have no access yet.
  CUdeviceptr map_twice() {
    const CUdeviceptr address = reserve(2);
    handle = create(1);
    ok(cuMemMap(address, kPage, 0, handle, 0));
    ok(cuMemMap(address + kPage, kPage, 0, handle, 0));
    return address;
  }

  int read(CUdeviceptr address, CUstream on) {
    unsigned char byte = 0;
    ok(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(&byte), address, 1, on));
    ok(cuStreamSynchronize(on));
    return byte;
  }

  void begin_capture() { ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); }

  /// `call`, made during a capture, is rejected and invalidates it.
  template <typename Call>
  testing::AssertionResult breaks_capture(Call call, std::string_view rule) {
    begin_capture();
    const testing::AssertionResult result = rejected(call(), rule);
    CUgraph graph = nullptr;
    if (cuStreamEndCapture(stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) return result;
    return testing::AssertionFailure() << "the capture stayed valid";
  }

  static void relax() {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    ok(cuThreadExchangeStreamCaptureMode(&mode));
  }

  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr plain = 0;
  CUmemAllocationProp properties{};
  CUdeviceptr out = 0;
  CUmemGenericAllocationHandle handle = 0;
};

}  // namespace cuda_stand_in
