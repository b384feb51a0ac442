#pragma once

#include <gtest/gtest.h>

#include <stdexcept>

#include "support/cuda_stand_in/stand_in.hpp"

namespace cuda_stand_in {

/// For a driver call that must succeed.
inline void ok(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

inline CUstream make_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  ok(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUevent make_event(CUstream recorded_on) {
  CUevent event = nullptr;
  ok(cuEventCreate(&event, 0));
  ok(cuEventRecord(event, recorded_on));
  return event;
}

/// Ends a capture, which must still be valid.
inline CUgraphExec end_capture(CUstream stream) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  ok(cuStreamEndCapture(stream, &graph));
  ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
  ok(cuGraphDestroy(graph));
  return executable;
}

/// Starts each test on a fresh driver, and fails it for any violation that it has not taken.
class StandInTest : public testing::Test {
 protected:
  StandInTest() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");  // A mere fork could not use the driver.
    reset();
  }
  ~StandInTest() override { EXPECT_EQ(take_violations(), std::vector<std::string>{}); }
};

}  // namespace cuda_stand_in
