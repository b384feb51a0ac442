#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace snugfit::bench {

/// One allocation or free, decoded ahead of time so that the replay loop adds little to a timing.
struct Operation {
  std::size_t bytes = 0;   ///< 0 frees the block in `slot`.
  std::uint32_t slot = 0;  ///< Where the replay keeps the block's pointer.
  std::uint32_t stream = 0;
};

/// Sizes whose logarithms are uniform, the same with every standard library.
std::size_t draw_size(std::mt19937_64& random, std::size_t smallest, std::size_t largest);

/// Operations that set the scene, then any number of passes. The sequence is the same in every
/// process.
class Workload {
 public:
  /// Each pass is the trace's allocations and frees, then closing frees of whatever it left live.
  static Workload from_trace(const std::string& path, std::size_t most_events = SIZE_MAX);
  /// Each pass allocates equal blocks, and closes by freeing them in the same order.
  static Workload batch(std::uint32_t blocks, std::size_t bytes);
  /// Keeps `blocks` live; each pass replaces randomly chosen ones with blocks of new sizes.
  static Workload churn(std::size_t blocks, std::size_t largest_bytes);

  std::span<const Operation> opening() const { return opening_; }
  /// Valid until the next call.
  std::span<const Operation> next_pass();
  /// The two parts of a pass.
  std::span<const Operation> before_closing() const {
    return std::span(pass_).first(pass_.size() - closing_length_);
  }
  std::span<const Operation> closing() const { return std::span(pass_).last(closing_length_); }

  std::size_t pass_length() const { return pass_.size(); }
  /// For a trace, that of all its events. For churn, the live bytes after the opening.
  std::size_t peak_live_bytes() const { return peak_live_bytes_; }
  std::uint32_t slots() const { return slots_; }
  std::uint32_t streams() const { return streams_; }

  /// Adds a block that the opening allocates and no pass frees.
  void keep_block(std::size_t bytes);
  /// Puts every operation of a trace on one stream.
  void move_to_stream(std::uint32_t stream);
  /// Multiplies every size of a trace, rounding up, to fit it to a real device.
  void scale_to_peak(std::size_t peak_live_bytes);

 private:
  std::vector<Operation> opening_;
  std::vector<Operation> pass_;
  std::size_t closing_length_ = 0;
  std::size_t peak_live_bytes_ = 0;
  std::uint32_t slots_ = 0;
  std::uint32_t streams_ = 1;
  std::size_t largest_churn_bytes_ = 0;  ///< 0 unless it churns.
  std::mt19937_64 random_;
};

}  // namespace snugfit::bench
