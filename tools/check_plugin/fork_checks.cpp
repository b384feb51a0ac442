#include <algorithm>
#include <optional>

#include "check_plugin/isolation.hpp"
#include "check_plugin/plugin_checks.hpp"

namespace snugfit::conformance {
namespace {

const std::string kClaim = "SNUGFIT_PLUGIN_SURVIVES_FORK is set, but ";

void require_claim(const Device& device) {
  require(device.info().survives_fork, "the plug-in does not claim to survive a fork");
}

/// The child gets part of the check's time, so that its hang is told apart from the parent's.
void in_child(const Subject& subject, const std::string& doing, const std::function<void()>& body) {
  const auto patience = std::chrono::seconds((subject.timeout.count() + 5) / 6);
  const Outcome outcome = isolated("child", patience, body);
  expect(outcome.verdict == Verdict::kPassed,
         kClaim + "a forked child cannot " + doing + ": " + outcome.reason);
}

/// A little of every kind of memory that the device has.
class Memory {
 public:
  explicit Memory(Device& device) : device_(device) {
    places_.push_back(allocate(device, kMinAlignment));
    const std::size_t page = device.info().page_bytes;
    if (page == 0) return;
    reservation_.emplace(reserve(device, page));
    handle_.emplace(create_handle(device, page));
    places_.push_back(std::move(map(device, **reservation_, {**handle_})[0]));
  }

  void mark(unsigned seed) const {
    if (!has_reachable_bytes(device_)) return;
    for (const Held<void*>& place : places_) store(device_, *place, pattern(kMinAlignment, seed));
  }

  bool is_marked(unsigned seed) const {
    return !has_reachable_bytes(device_) ||
           std::all_of(places_.begin(), places_.end(), [&](const Held<void*>& place) {
             return load(device_, *place, kMinAlignment) == pattern(kMinAlignment, seed);
           });
  }

  void release() {
    for (Held<void*>& place : places_) place.release();
    if (handle_) handle_->release();
    if (reservation_) reservation_->release();
  }

 private:
  Device& device_;
  std::optional<Held<void*>> reservation_;
  std::optional<Held<PhysicalHandle>> handle_;
  std::vector<Held<void*>> places_;
};

void a_forked_child_has_memory_of_its_own(const Subject& subject) {
  require_claim(subject.device);
  Memory inherited(subject.device);
  inherited.mark(1);
  in_child(subject, "use memory", [&] {
    expect(inherited.is_marked(1), "what it inherited has lost its contents");
    inherited.mark(2);
    Memory fresh(subject.device);
    fresh.mark(3);
    expect(inherited.is_marked(2) && fresh.is_marked(3), "what it writes does not stay");
    fresh.release();
    inherited.release();
  });
  expect(inherited.is_marked(1),
         kClaim + "a forked child's writes or frees change its parent's memory");
  inherited.release();
}

void run_work(Device& device, NativeStream stream, std::uint8_t value) {
  const Held<void*> block = allocate(device, kMinAlignment);
  const bool copies = device.info().has_copies;
  if (copies) must(device.fill(*block, value, kMinAlignment, stream), "fill on a stream");
  must(device.synchronize_stream(stream), "synchronize_stream");
  if (copies) expect_contents(device, *block, Bytes(kMinAlignment, value), "after a queued fill");
}

/// A fork copies no threads, so this is where a driver's workers are missed.
void a_forked_child_can_use_streams(const Subject& subject) {
  Device& device = subject.device;
  require_claim(device);
  require_streams(device);
  Held<NativeStream> inherited = create_stream(device);
  run_work(device, *inherited, 1);
  in_child(subject, "use a stream that it inherited", [&] {
    run_work(device, *inherited, 2);
    inherited.release();
  });
  in_child(subject, "use a new stream", [&] { run_work(device, *create_stream(device), 3); });
  run_work(device, *inherited, 4);
}

constexpr PluginCheck kForkChecks[] = {
    {"a forked child has memory of its own", a_forked_child_has_memory_of_its_own},
    {"a forked child can use streams", a_forked_child_can_use_streams},
};

}  // namespace

std::span<const PluginCheck> fork_checks() { return kForkChecks; }

}  // namespace snugfit::conformance
