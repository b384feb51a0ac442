#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "harness/workload.hpp"

namespace snugfit::bench {

struct Setup {
  std::string mode;  ///< Which of the contender's configurations to run.
  std::size_t limit_bytes = 0;
  std::uint32_t streams = 1;
  /// Queued work completes this many operations late. The peers' mock queues none.
  std::size_t lag = 0;
};

/// For timed runs: room enough that every contender stays warm, on a tiny workload too.
inline Setup roomy_setup(const std::string& mode, const Workload& workload,
                         std::size_t copies = 1) {
  constexpr std::size_t kLeastBytes = std::size_t{1} << 30;
  return {mode, copies * std::max(2 * workload.peak_live_bytes(), kLeastBytes), workload.streams()};
}

inline void require_mode(const Setup& setup, std::initializer_list<const char*> modes) {
  std::string known;
  for (const char* mode : modes) {
    if (setup.mode == mode) return;
    known.append(" ").append(mode);
  }
  throw std::invalid_argument("no mode " + setup.mode + "; the modes are:" + known);
}

/// What a contender has asked of its driver, as the driver saw it.
struct DriverUse {
  std::size_t peak_held_bytes = 0;
  std::uint64_t memory_calls = 0;
  std::uint64_t event_calls = 0;  ///< Records, queries and waits, on events and streams.
  std::uint64_t host_waits = 0;   ///< Calls that block the host while work is queued.
};

/// An allocator under test.
class Contender {
 public:
  virtual ~Contender() = default;
  /// Returns false when memory runs out, and throws on any other failure.
  virtual bool replay(std::span<const Operation> operations, std::span<void*> slots) = 0;
  /// Completes the work that replays have queued.
  virtual void finish_work() = 0;
  virtual DriverUse driver_use() const = 0;
};

/// The one replay loop. It is a template so that no contender pays for a call that its users
/// would not make. An adapter that queues work has a finish_work.
template <typename Adapter>
class Replayed final : public Contender {
 public:
  template <typename... Parts>
  explicit Replayed(Parts&&... parts) : adapter_(std::forward<Parts>(parts)...) {}

  bool replay(std::span<const Operation> operations, std::span<void*> slots) override {
    for (const Operation& operation : operations) {
      void*& block = slots[operation.slot];
      if (operation.bytes == 0) {
        adapter_.deallocate(block, operation.stream);
      } else {
        block = adapter_.allocate(operation.bytes, operation.stream);
        if (block == nullptr) return false;
      }
    }
    return true;
  }

  void finish_work() override {
    if constexpr (requires { adapter_.finish_work(); }) adapter_.finish_work();
  }

  DriverUse driver_use() const override { return adapter_.driver_use(); }

 private:
  Adapter adapter_;
};

/// Each worker program defines these two.
std::unique_ptr<Contender> make_contender(const Setup& setup);
/// Whether the allocator is a global of its process, so that a fresh one needs a fresh process.
bool contender_is_global();

}  // namespace snugfit::bench
