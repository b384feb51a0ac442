#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "pool/simulated_pool.hpp"

namespace snugfit::bench {

/// A seeded workload whose statistics never change, so that any drift is the pool's. Small and
/// large blocks, some long-lived, are allocated on Streams, bare handles and no stream. Live bytes
/// swell to near the limit and ebb, work completes late, and streams are replaced under live
/// blocks.
class MixedLoad {
 public:
  /// The live bytes go through one swell and ebb in this many operations.
  static constexpr std::uint64_t kCycleOperations = 200'000;

  MixedLoad();

  /// Each operation is one allocation or one free. Throws if the pool fails a call, other than by
  /// running out of memory.
  void run(std::uint64_t operations);
  /// Throws unless the pool's books are sound and agree with the workload's own.
  void audit() const;
  /// Frees everything, and throws if the pool or the device is left holding anything.
  void finish();

  Stats stats() const { return pool_.allocator->stats(); }
  std::uint64_t streams_made() const { return streams_made_; }

 private:
  struct Block {
    void* address;
    std::size_t bytes;
  };

  bool one_in(std::uint64_t chances) { return random_() % chances == 0; }
  StreamRef pick_stream();
  void allocate();
  void free_one();
  void change_scene();
  Stream make_stream();

  SimulatedPool pool_;
  std::mt19937_64 random_;
  std::vector<Stream> streams_;
  std::size_t main_stream_ = 0;
  std::vector<Block> live_;  ///< The newest are at the back, where most frees fall.
  std::size_t live_bytes_ = 0;
  std::array<Ticket, 8> running_work_{};
  std::uint64_t operations_ = 0;
  std::uint64_t streams_made_ = 0;
};

}  // namespace snugfit::bench
