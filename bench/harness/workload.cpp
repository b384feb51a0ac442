#include "harness/workload.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <stdexcept>

#include "harness/check.hpp"
#include "snugfit/bytes.hpp"
#include "snugfit/trace_file.hpp"

namespace snugfit::bench {
namespace {

constexpr std::size_t kChurnPassOperations = 100'000;

}  // namespace

std::size_t draw_size(std::mt19937_64& random, std::size_t smallest, std::size_t largest) {
  const double fraction = std::ldexp(static_cast<double>(random() >> 11), -53);
  const double range = static_cast<double>(largest) / static_cast<double>(smallest);
  return static_cast<std::size_t>(static_cast<double>(smallest) * std::pow(range, fraction));
}

Workload Workload::from_trace(const std::string& path, std::size_t most_events) {
  const Trace trace = check(read_trace(path));
  if (trace.peak_live_bytes() == 0) throw std::runtime_error(path + " allocates nothing");
  if (trace.devices().size() > 1) throw std::runtime_error(path + " has several devices");
  if (!trace.resizes().empty()) {
    throw std::runtime_error(
        path + " resizes blocks, which the contenders cannot; run it with snugfit_replay");
  }

  Workload workload;
  workload.peak_live_bytes_ = trace.peak_live_bytes();
  workload.streams_ = static_cast<std::uint32_t>(trace.stream_count());
  std::map<std::uint32_t, Operation> frees_owed;  // By block.
  std::vector<std::uint32_t> vacant_slots;        // Reused, so that the slots stay in cache.
  for (const TraceEvent& event :
       trace.events().first(std::min(most_events, trace.events().size()))) {
    const std::size_t bytes = trace.blocks()[event.block].bytes;
    if (bytes == 0) continue;
    if (event.op == TraceOp::kAlloc) {
      if (vacant_slots.empty()) vacant_slots.push_back(workload.slots_++);
      const std::uint32_t slot = vacant_slots.back();
      vacant_slots.pop_back();
      workload.pass_.push_back({bytes, slot, event.stream});
      frees_owed[event.block] = {0, slot, event.stream};
    } else if (event.op == TraceOp::kFree) {
      const std::uint32_t slot = frees_owed.extract(event.block).mapped().slot;
      vacant_slots.push_back(slot);
      workload.pass_.push_back({0, slot, event.stream});
    }
  }
  for (const auto& owed : frees_owed) workload.pass_.push_back(owed.second);
  workload.closing_length_ = frees_owed.size();
  return workload;
}

Workload Workload::batch(std::uint32_t blocks, std::size_t bytes) {
  Workload workload;
  for (std::uint32_t slot = 0; slot < blocks; ++slot) workload.pass_.push_back({bytes, slot});
  for (std::uint32_t slot = 0; slot < blocks; ++slot) workload.pass_.push_back({0, slot});
  workload.slots_ = blocks;
  workload.closing_length_ = blocks;
  workload.peak_live_bytes_ = blocks * bytes;
  return workload;
}

Workload Workload::churn(std::size_t blocks, std::size_t largest_bytes) {
  if (blocks > std::numeric_limits<std::uint32_t>::max() || largest_bytes < kMinAlignment) {
    throw std::invalid_argument("churn needs under 2^32 blocks, and sizes up to 256 or more");
  }
  Workload workload;
  workload.slots_ = static_cast<std::uint32_t>(blocks);
  workload.largest_churn_bytes_ = largest_bytes;
  for (std::uint32_t slot = 0; slot < blocks; ++slot) {
    workload.opening_.push_back({draw_size(workload.random_, kMinAlignment, largest_bytes), slot});
    workload.peak_live_bytes_ += workload.opening_.back().bytes;
  }
  workload.pass_.resize(kChurnPassOperations);
  return workload;
}

std::span<const Operation> Workload::next_pass() {
  if (largest_churn_bytes_ == 0) return pass_;
  // A repeated pass would ask for exactly the sizes that it had just freed.
  for (std::size_t index = 0; index < pass_.size(); index += 2) {
    const auto slot = static_cast<std::uint32_t>(random_() % slots_);
    pass_[index] = {0, slot};
    pass_[index + 1] = {draw_size(random_, kMinAlignment, largest_churn_bytes_), slot};
  }
  return pass_;
}

void Workload::keep_block(std::size_t bytes) {
  opening_.push_back({bytes, slots_++});
  peak_live_bytes_ += bytes;
}

void Workload::move_to_stream(std::uint32_t stream) {
  for (Operation& operation : pass_) operation.stream = stream;
  streams_ = stream + 1;
}

void Workload::scale_to_peak(std::size_t peak_live_bytes) {
  if (peak_live_bytes == 0) throw std::invalid_argument("there is nothing to allocate");
  const double scale = static_cast<double>(peak_live_bytes) / static_cast<double>(peak_live_bytes_);
  for (Operation& operation : pass_) {
    operation.bytes =
        static_cast<std::size_t>(std::ceil(static_cast<double>(operation.bytes) * scale));
  }
  peak_live_bytes_ = peak_live_bytes;
}

}  // namespace snugfit::bench
