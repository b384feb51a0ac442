#include "allocator/pool/engine/releaser.hpp"

#include <algorithm>
#include <system_error>

#include "core/blocked_signals.hpp"
#include "core/status.hpp"
#include "device/exit_watch.hpp"

#if defined(__SANITIZE_THREAD__)
#define SNUGFIT_TSAN 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define SNUGFIT_TSAN 1
#endif
#endif

namespace snugfit::detail {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstPeriod{100};
// Parked after one and gone after two.
constexpr milliseconds kFirstAutomaticPeriod{900};
constexpr milliseconds kLongestAdaptivePeriod{60'000};
constexpr milliseconds kLongestPeriod = std::chrono::hours(24 * 365);

// A process lasts as long as any thread, so one that nobody asked for must not outlast the main
// one.
constinit std::atomic<pid_t> process_without_main_thread{0};
void note_end_of_main_thread() noexcept { process_without_main_thread = getpid(); }
[[maybe_unused]] const bool watched_since_loading = watch_main_thread<note_end_of_main_thread>();

/// The process's own memory is wanted by all its other code, which cannot ask the pool for it.
bool releases_unasked(const PoolOptions& options, const DeviceInfo& device) {
  const ReleasePolicy& policy = options.release;
  return !options.keep_host_memory && !policy.idle_threshold_bytes && !policy.idle_time &&
         !options.preallocate && device.backend == "host";
}

}  // namespace

Releaser::Releaser(Guarded<Engine>& engine, const Shards& shards, const PoolOptions& options,
                   const DeviceInfo& device)
    : engine_(engine),
      shards_(shards),
      policy_(options.release),
      automatic_(releases_unasked(options, device)),
      tick_(
          std::clamp(policy_.idle_time.value_or(automatic_ ? kFirstAutomaticPeriod : kFirstPeriod),
                     milliseconds(1), kLongestPeriod)),
      pace_(policy_.idle_time ? 1 : kLongestAdaptivePeriod / tick_) {}

Status Releaser::start() {
  lost_to_fork_ = false;
  const bool wanted = automatic_ || policy_.idle_threshold_bytes || policy_.idle_time;
  if (thread_.joinable() || !wanted) return {};
  watch_main_thread<note_end_of_main_thread>();
  try {
    const BlockedSignals for_the_programs_own_threads;
    thread_ = std::thread([this] { run(); });
  } catch (const std::system_error& error) {
    if (automatic_) return {};  // The next slow request tries again.
    return Error(ErrorCode::kHostMemoryExhausted,
                 std::string("cannot start the release policy's thread: ") + error.what());
  }
  return {};
}

void Releaser::stop() noexcept {
  if (!thread_.joinable()) return;
  stop_.raise();
  thread_.join();
}

void Releaser::forget_thread_in_child() noexcept {
  lost_to_fork_ = lost_to_fork_ || thread_.joinable();
  new (&thread_) std::thread;
#ifdef SNUGFIT_TSAN
  automatic_ = false;  // ThreadSanitizer kills a child of many threads that starts one.
#endif
  stop_.reset_in_child();
  watch_main_thread<note_end_of_main_thread>();
}

void Releaser::run() noexcept {
  while (!stop_.wait_past(0, tick_) && !(automatic_ && process_without_main_thread == getpid())) {
    // Nobody is there to tell of a failure, and the next period tries again.
    (void)catching([&] { return engine_.with([&](Engine& engine) { return tick(engine); }); });
  }
}

Status Releaser::tick(Engine& engine) {
  if (!engine.reclaimer().may_give_back()) return {};
  const Memory& memory = engine.memory();
  const std::size_t held = memory.held_bytes();
  const std::uint64_t allocations = shards_.totals().allocations;
  // A job that has stopped allocating is not in the middle of a step, however long its steps are.
  const bool paused = std::exchange(allocations_, allocations) == allocations && automatic_;
  const std::size_t spared = pace_.tick(held);
  const std::size_t kept =
      std::min(policy_.idle_threshold_bytes.value_or(0), kMaxRequestBytes) + (paused ? 0 : spared);
  if (held > kept) SNUGFIT_TRY(engine.reclaimer().park_or_release(kept));
  SNUGFIT_TRY(engine.reclaimer().drop_empty_spans());
  if (memory.held_bytes() < held && !paused) pace_.released(memory.held_bytes());
  return {};
}

}  // namespace snugfit::detail
