// A graph on the pool's memory, replayed beside other blocks and after sleep and wake.
#include "figures.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "work.hpp"

namespace gpu_probe {
namespace {

using snugfit::Group;
using snugfit::SleepMode;

/// The graph reads weights that it does not own, and writes and reads temporaries that it does.
class GraphBench {
 public:
  explicit GraphBench(const Input& input)
      : work_(make_work(input)), pool_(must(snugfit::BfcAllocator::create(input.device))) {
    work_->fill(weights_, kWeight, 0);
    must(pool_->begin_capture(temporaries_, stream()));
    graph_ = capture(work_->handle(0), [&] {
      for (const std::uint8_t value : {1, 2, 3}) {
        const Bytes temporary = allocate();
        work_->fill(temporary, value, 0);
        work_->expect(weights_, kWeight, 0);
        work_->expect(temporary, value, 0);
        free(temporary);
      }
    });
    must(pool_->end_capture(temporaries_));
  }

  /// Whatever the pool has to spare goes to bystanders, whose bytes the replay must leave alone.
  unsigned long long replay() {
    must(pool_->trim({.wait = true}));
    const std::vector<Bytes> bystanders = fill_bystanders();
    MUST(cuGraphLaunch, graph_, work_->handle(0));
    for (const Bytes& bystander : bystanders) {
      work_->expect(bystander, kBystander, 0);
      free(bystander);
    }
    return work_->take_tally().wrong_words;
  }

  /// Bystanders take the memory meanwhile, and keep it, so that the graph wakes on other pages.
  void sleep_and_wake(SleepMode mode) {
    const std::size_t held_awake = pool_->stats().held_bytes;
    must(pool_->sleep(weights_group_, mode));
    must(pool_->sleep(temporaries_, SleepMode::kDiscardContents));
    if (pool_->stats().held_bytes + 2 * kBytes > held_awake) {
      throw std::runtime_error("sleep did not give the memory back");
    }
    fill_bystanders();
    must(pool_->wake(weights_group_));
    must(pool_->wake(temporaries_));
    if (mode == SleepMode::kDiscardContents) work_->fill(weights_, kWeight, 0);
  }

  void spoil_the_weights() { work_->fill(weights_, kWeight + 1, 0); }

 private:
  static constexpr std::size_t kBytes = Work::kMostBytes;
  static constexpr std::uint8_t kWeight = 7;
  static constexpr std::uint8_t kBystander = 9;

  const snugfit::Stream& stream() const { return work_->streams[0]; }

  Bytes allocate(Group group = {}) {
    return {address_of(must(pool_->allocate(kBytes, {.stream = stream(), .group = group}))),
            kBytes};
  }

  void free(Bytes bytes) {
    must(pool_->deallocate(reinterpret_cast<void*>(bytes.address), stream()));
  }

  std::vector<Bytes> fill_bystanders() {
    std::vector<Bytes> blocks(4);
    for (Bytes& block : blocks) work_->fill(block = allocate(), kBystander, 0);
    return blocks;
  }

  std::unique_ptr<Work> work_;
  std::shared_ptr<snugfit::BfcAllocator> pool_;
  Group weights_group_ = must(pool_->create_group());
  Group temporaries_ = must(pool_->create_group());
  Bytes weights_ = allocate(weights_group_);
  CUgraphExec graph_ = nullptr;
};

}  // namespace

bool check_graphs(const Input& input) {
  GraphBench bench(input);
  const auto replays_right = [&](const char* when) {
    const unsigned long long wrong_words = bench.replay();
    Row("Replays of a graph").add("when", when).add("wrong words", wrong_words).print();
    return wrong_words == 0;
  };
  bool right = replays_right("after the capture");
  bench.sleep_and_wake(SleepMode::kKeepContents);
  right &= replays_right("after sleep and wake");
  bench.sleep_and_wake(SleepMode::kDiscardContents);
  right &= replays_right("after sleep that discards, wake and reload");
  bench.spoil_the_weights();
  return !replays_right("control: with the weights spoilt") && right;
}

}  // namespace gpu_probe
