// The shared library's pool, on the simulated device.
#include <unordered_map>
#include <vector>

#include "harness/allocator_adapter.hpp"
#include "pool/late_work.hpp"
#include "pool/simulated_pool.hpp"

namespace snugfit::bench {
namespace {

class SimulatedAdapter {
 public:
  explicit SimulatedAdapter(const Setup& setup)
      : pool_(setup.limit_bytes, setup.mode != "moving"),
        calls_(pool_.allocator, create_streams(setup)) {}

  void* allocate(std::size_t bytes, std::uint32_t stream) { return calls_.allocate(bytes, stream); }
  void deallocate(void* block, std::uint32_t stream) { calls_.deallocate(block, stream); }
  DriverUse driver_use() const { return pool_.driver_use(); }

 protected:
  SimulatedPool pool_;
  std::vector<Stream> streams_;

 private:
  std::vector<StreamRef> create_streams(const Setup& setup) {
    std::vector<StreamRef> names;
    for (std::uint32_t index = 0; index < setup.streams; ++index) {
      names.push_back(
          name_in_mode(setup.mode, streams_.emplace_back(check(Stream::create(pool_.device)))));
    }
    return names;
  }

  AllocatorAdapter calls_;
};

/// Queues work on each block when it is allocated, and again before it is freed.
class LaggingAdapter : public SimulatedAdapter {
 public:
  explicit LaggingAdapter(const Setup& setup)
      : SimulatedAdapter(setup), work_(*pool_.device, setup.lag), bare_(setup.mode == "bare") {}

  void* allocate(std::size_t bytes, std::uint32_t stream) {
    void* const block = SimulatedAdapter::allocate(bytes, stream);
    homes_[block] = stream;
    work_.queue(streams_[stream].native());
    work_.end_step();
    return block;
  }
  void deallocate(void* block, std::uint32_t stream) {
    const std::uint32_t home = homes_.extract(block).mapped();
    if (home != stream) hand_over(block, streams_[home], streams_[stream]);
    work_.queue(streams_[stream].native());
    SimulatedAdapter::deallocate(block, stream);
    work_.end_step();
  }
  void finish_work() { work_.finish(); }

 private:
  void hand_over(void* block, const Stream& home, const Stream& reader) {
    check(reader.wait_for(home));
    work_.queue(home.native());
    // The pool remembers the Stream that a block was allocated on, but not a bare handle.
    if (bare_) check(pool_.allocator->record_use(block, StreamRef::bare(home.native())));
  }

  LateWork work_;
  bool bare_;
  std::unordered_map<void*, std::uint32_t> homes_;
};

}  // namespace

std::unique_ptr<Contender> make_contender(const Setup& setup) {
  require_mode(setup, {"stream", "bare", "moving"});
  if (setup.lag != 0) return std::make_unique<Replayed<LaggingAdapter>>(setup);
  return std::make_unique<Replayed<SimulatedAdapter>>(setup);
}

bool contender_is_global() { return false; }

}  // namespace snugfit::bench
