// A pool at its limit, whose blocks are written and checked on the device while the host runs
// ahead.
#include <optional>
#include <random>

#include "figures.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "work.hpp"

namespace gpu_probe {
namespace {

using snugfit::kMiB;

/// The same random program in every pass, so that later passes find the views of earlier ones.
class ViewBench {
 public:
  ViewBench(const Input& input, Work& work, int streams)
      : work_(work),
        pool_(must(snugfit::BfcAllocator::create(input.device, {.limit = {kLimitBytes}}))),
        streams_(streams) {}

  bool check() {
    bool right = true;
    for (const char* pass : {"first", "second", "third"}) right &= check_pass(pass);
    must(pool_->trim({.wait = true}));
    right &= check_pass("after a trim");
    return sees_a_write_at_home() && right;
  }

 private:
  static constexpr std::size_t kLimitBytes = 96 * kMiB;
  // Near enough to the limit that the holes are small, but a refusal would make the host wait.
  static constexpr std::size_t kMostLiveBytes = kLimitBytes / 8 * 7;
  static constexpr int kBlocksInAPass = 160;
  static constexpr int kBlocksBetweenPauses = 16;

  struct Block {
    void* pointer;
    Bytes bytes;
    std::uint8_t value;
    int stream;
    std::optional<CUdeviceptr> home;  ///< Of its first byte, if it lies in a view.
  };

  bool check_pass(const char* pass) {
    const snugfit::Stats before = pool_->stats();
    const int in_views = run_program([](const Block&) {});
    const unsigned long long wrong_words = work_.take_tally().wrong_words;
    const snugfit::Stats after = pool_->stats();
    start_row(pass, in_views, wrong_words)
        .add("driver calls", after.driver_calls - before.driver_calls)
        .add("host waits", after.host_waits - before.host_waits)
        .print();
    must(pool_->check_invariants());
    if (in_views == 0) std::cerr << pass << ": no block lay in a view, so nothing is shown\n";
    return in_views != 0 && wrong_words == 0;
  }

  /// The control: the check must notice when a block's bytes change through their other address.
  bool sees_a_write_at_home() {
    const int in_views = run_program([&](const Block& block) {
      work_.fill({*block.home, snugfit::kMinAlignment}, 0, block.stream);
    });
    const unsigned long long wrong_words = work_.take_tally().wrong_words;
    start_row("control: each spoilt at its home", in_views, wrong_words).print();
    return wrong_words != 0;
  }

  Row start_row(const char* pass, int in_views, unsigned long long wrong_words) const {
    Row row("Blocks of a full pool");
    row.add("streams", streams_).add("pass", pass).add("blocks in views", in_views);
    row.add("wrong words", wrong_words);
    return row;
  }

  /// Returns how many blocks lay in views.
  template <typename AfterFillInAView>
  int run_program(AfterFillInAView after_fill) {
    random_.seed();
    int in_views = 0;
    for (int number = 0; number < kBlocksInAPass; ++number) {
      // One stream lags, so that a reuse that is not ordered behind it would overtake its checks.
      if (number % kBlocksBetweenPauses == 0)
        work_.pause(std::chrono::milliseconds(10), any_stream());
      const Block block = allocate(any_size(), 1 + number % 255, any_stream());
      work_.fill(block.bytes, block.value, block.stream);
      if (!block.home) continue;
      ++in_views;
      after_fill(block);
    }
    while (!live_.empty()) check_and_free_any();
    return in_views;
  }

  int any_stream() { return static_cast<int>(random_() % streams_); }

  /// One in four is small, and takes its memory from the same pages.
  std::size_t any_size() {
    const std::size_t most = random_() % 4 == 0 ? kMiB / 2 : Work::kMostBytes;
    return (1 + random_() % (most / snugfit::kMinAlignment)) * snugfit::kMinAlignment;
  }

  Block allocate(std::size_t bytes, std::uint8_t value, int stream) {
    while (pool_->stats().live_bytes + bytes > kMostLiveBytes) check_and_free_any();
    const auto request = [&] { return pool_->allocate(bytes, {.stream = work_.streams[stream]}); };
    snugfit::Result<void*> placed = request();
    while (!placed && placed.error().code() == snugfit::ErrorCode::kOutOfMemory && !live_.empty()) {
      check_and_free_any();
      placed = request();
    }
    void* const pointer = must(std::move(placed));
    const CUdeviceptr address = address_of(pointer);
    live_.push_back({pointer, {address, bytes}, value, stream, home_of(address)});
    return live_.back();
  }

  /// The reader may be the other stream, of which the pool is then told.
  void check_and_free_any() {
    std::swap(live_[random_() % live_.size()], live_.back());
    const Block& block = live_.back();
    const int reader = any_stream();
    if (reader != block.stream) {
      must(work_.streams[reader].wait_for(work_.streams[block.stream]));
      must(pool_->record_use(block.pointer, work_.streams[reader]));
    }
    work_.expect(block.bytes, block.value, reader);
    must(pool_->deallocate(block.pointer, work_.streams[block.stream]));
    live_.pop_back();
  }

  std::optional<CUdeviceptr> home_of(CUdeviceptr address) const {
    const snugfit::Snapshot snapshot = must(pool_->snapshot());
    for (const snugfit::AliasInfo& alias : snapshot.aliases) {
      const CUdeviceptr offset = address - address_of(alias.address);
      if (offset < alias.bytes) return address_of(alias.home) + offset;
    }
    return std::nullopt;
  }

  Work& work_;
  std::shared_ptr<snugfit::BfcAllocator> pool_;
  int streams_;
  std::mt19937_64 random_;
  std::vector<Block> live_;
};

}  // namespace

bool check_views(const Input& input) {
  const std::unique_ptr<Work> work = make_work(input);
  bool right = true;
  for (const int streams : {1, 2}) right &= ViewBench(input, *work, streams).check();
  return right;
}

}  // namespace gpu_probe
