#pragma once

#include <memory>

#include "capi/boundary.hpp"
#include "snugfit/config.hpp"
#include "snugfit/trace.hpp"

struct snugfit_device {
  std::shared_ptr<snugfit::Device> device;
};

struct snugfit_stream {
  snugfit::Stream stream;
};

struct snugfit_allocator {
  snugfit::AllocatorStack stack;
};

struct snugfit_subscription {
  snugfit::Subscription subscription;
};

struct snugfit_trace {
  snugfit::Trace trace;
};

namespace snugfit::detail {

/// Null is no stream.
inline StreamRef to_ref(const snugfit_stream* stream) noexcept {
  return stream != nullptr ? StreamRef(stream->stream) : StreamRef();
}

}  // namespace snugfit::detail
