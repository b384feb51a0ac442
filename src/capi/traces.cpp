#include "capi/handles.hpp"
#include "snugfit/replay.hpp"
#include "snugfit/trace_file.hpp"

using namespace snugfit;
using namespace snugfit::detail;

namespace {

Result<ReplayOptions> translate(const snugfit_replay_options* given) {
  snugfit_replay_options read{};
  SNUGFIT_TRY(read_struct(given, read));
  SNUGFIT_TRY(check_flags(read.flags, SNUGFIT_REPLAY_VERIFY | SNUGFIT_REPLAY_VERIFY_CONTENTS));
  ReplayOptions options;
  options.verify = (read.flags & SNUGFIT_REPLAY_VERIFY) != 0;
  options.verify_contents = (read.flags & SNUGFIT_REPLAY_VERIFY_CONTENTS) != 0;
  if (read.passes != 0) options.passes = read.passes;
  if (read.scale != 0) options.scale = read.scale;
  return options;
}

}  // namespace

snugfit_status snugfit_flush_recording(snugfit_allocator* allocator) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(allocator);
    if (allocator->stack.recorder) return allocator->stack.recorder->flush();
    return Error(ErrorCode::kFailedPrecondition,
                 "the allocator records nothing; create it with trace=FILE");
  });
}

snugfit_status snugfit_trace_read(const char* path, snugfit_trace** trace) {
  return make_handle(trace, [&]() -> Result<Trace> {
    SNUGFIT_REQUIRE(path);
    return read_trace(path);
  });
}

void snugfit_trace_destroy(snugfit_trace* trace) { delete trace; }

snugfit_status snugfit_trace_select_device(const snugfit_trace* trace, uint32_t device,
                                           snugfit_trace** selected) {
  return make_handle(selected, [&]() -> Result<Trace> {
    SNUGFIT_REQUIRE(trace);
    return trace->trace.select_device(device);
  });
}

snugfit_status snugfit_trace_get_info(const snugfit_trace* trace, snugfit_trace_info* info) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(trace);
    SNUGFIT_REQUIRE(info);
    const auto warnings = trace->trace.warnings();
    return write_struct({.events = trace->trace.events().size(),
                         .devices = trace->trace.devices().size(),
                         .streams = trace->trace.stream_count(),
                         .peak_live_bytes = trace->trace.peak_live_bytes(),
                         .warning = warnings.empty() ? nullptr : warnings.front().c_str()},
                        info);
  });
}

snugfit_status snugfit_trace_replay(const snugfit_trace* trace, snugfit_allocator* allocator,
                                    const snugfit_replay_options* options,
                                    snugfit_replay_result* result) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(trace);
    SNUGFIT_REQUIRE(allocator);
    if (result != nullptr) SNUGFIT_TRY(write_struct({}, result));  // Refused before a long run.
    const Result<ReplayOptions> translated = translate(options);
    if (!translated) return translated.error();
    const Result<ReplayResult> run = replay(trace->trace, *allocator->stack.top, *translated);
    if (!run) return run.error();
    if (result != nullptr) {
      SNUGFIT_TRY(write_struct({.events = run->events,
                                .peak_live_bytes = run->peak_live_bytes,
                                .peak_held_bytes = run->peak_held_bytes,
                                .driver_calls = run->driver_calls,
                                .host_waits = run->host_waits,
                                .seconds = run->seconds,
                                .copied_bytes = run->copied_bytes},
                               result));
    }
    return run->error ? Status(*run->error) : Status();
  });
}

snugfit_status snugfit_trace_find_capacity(const snugfit_trace* trace, size_t* bytes) {
  return at_boundary([&]() -> Status {
    SNUGFIT_REQUIRE(trace);
    SNUGFIT_REQUIRE(bytes);
    return deliver(find_capacity(trace->trace), bytes);
  });
}
