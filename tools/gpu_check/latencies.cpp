#include <algorithm>
#include <cstdio>
#include <vector>

#include "gpu_check.hpp"

#define TIME(function, ...) table.add(#function, seconds_of([&] { MUST(function, __VA_ARGS__); }))

namespace gpu_check {
namespace {

constexpr int kRounds = 101;

class Table {
 public:
  void add(std::string_view call, double seconds) {
    auto row = std::find_if(rows_.begin(), rows_.end(), [&](Row& it) { return it.call == call; });
    if (row == rows_.end()) row = rows_.insert(row, {std::string(call), {}});
    row->seconds.push_back(seconds);
  }

  void print(const std::string& size) {
    for (Row& row : rows_) {
      std::sort(row.seconds.begin(), row.seconds.end());
      std::printf("%-34s %10s %10.2f %10.2f\n", row.call.c_str(), size.c_str(),
                  row.seconds[row.seconds.size() / 2] * 1e6,
                  row.seconds[row.seconds.size() * 9 / 10] * 1e6);
    }
  }

 private:
  struct Row {
    std::string call;
    std::vector<double> seconds;
  };

  std::vector<Row> rows_;
};

void time_plain_memory(Table& table, std::size_t bytes) {
  CUdeviceptr address = 0;
  void* pinned = nullptr;
  TIME(cuMemAlloc, &address, bytes);
  TIME(cuMemFree, address);
  TIME(cuMemHostAlloc, &pinned, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  TIME(cuMemFreeHost, pinned);
}

void time_mapping(Table& table, std::size_t bytes, const MappingArguments& gpu) {
  CUdeviceptr address = 0;
  CUmemGenericAllocationHandle handle = 0;
  TIME(cuMemAddressReserve, &address, bytes, 0, 0, 0);
  TIME(cuMemCreate, &handle, bytes, &gpu.properties, 0);
  TIME(cuMemMap, address, bytes, 0, handle, 0);
  TIME(cuMemSetAccess, address, bytes, &gpu.access, 1);
  TIME(cuMemUnmap, address, bytes);
  TIME(cuMemRelease, handle);
  TIME(cuMemAddressFree, address, bytes);
}

void time_the_rest(Table& table) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  CUstreamCaptureStatus status{};
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::size_t bytes = 0;
  TIME(cuCtxGetCurrent, &context);
  TIME(cuCtxPushCurrent, context);
  TIME(cuCtxPopCurrent, &context);
  TIME(cuThreadExchangeStreamCaptureMode, &mode);
  TIME(cuMemGetInfo, &bytes, &bytes);
  TIME(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  TIME(cuStreamIsCapturing, stream, &status);
  TIME(cuEventCreate, &event, CU_EVENT_DISABLE_TIMING);
  TIME(cuEventRecord, event, stream);
  TIME(cuStreamWaitEvent, stream, event, 0);
  TIME(cuEventSynchronize, event);
  TIME(cuStreamSynchronize, stream);
  TIME(cuEventQuery, event);
  TIME(cuStreamQuery, stream);
  TIME(cuEventDestroy, event);
  TIME(cuStreamDestroy, stream);
}

}  // namespace

void time_driver_calls(snugfit::CudaDevice& device) {
  std::printf("Microseconds on an idle device, over %d calls\n%-34s %10s %10s %10s\n", kRounds,
              "call", "size", "median", "90th");
  for (const std::size_t mebibytes : {2, 20, 64}) {
    const std::size_t bytes = mebibytes * snugfit::kMiB;
    const std::size_t page = device.info().page_bytes;
    Table table;
    for (int round = 0; round < kRounds; ++round) {
      time_plain_memory(table, bytes);
      if (page != 0 && bytes % page == 0) time_mapping(table, bytes, MappingArguments(device));
    }
    table.print(snugfit::format_bytes(bytes));
  }
  Table table;
  for (int round = 0; round < kRounds; ++round) time_the_rest(table);
  table.print("");
}

}  // namespace gpu_check
