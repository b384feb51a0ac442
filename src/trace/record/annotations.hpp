#pragma once

#include <string_view>

#include "snugfit/recording_allocator.hpp"
#include "snugfit/trace.hpp"

// How a layer that knows the program adds to its trace. To the recorder all of it is plain text.
namespace snugfit::detail {

/// A stack, by its innermost frame. Equal stacks are one object, which outlives every recorder.
struct CallSite {
  const CallSite* caller = nullptr;
  std::string_view text;
};

struct RequestOrigin {
  const CallSite* site = nullptr;
  const char* kind = "";  ///< Outlives every recorder.
};

/// For this thread's next request to a recorder.
void announce_origin(RequestOrigin origin) noexcept;

/// Says what a live block has been all along. False if the recorder has none at `pointer`.
bool record_kind(RecordingAllocator& recorder, const void* pointer, const char* kind) noexcept;
/// A kStep or a kMapped.
void record_fact(RecordingAllocator& recorder, const TraceRow& row) noexcept;

}  // namespace snugfit::detail
