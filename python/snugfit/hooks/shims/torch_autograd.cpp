// Follows PyTorch's operators, so that a trace can credit the backward pass to the forward line.
// Autograd numbers each thread's nodes, and tells observers that number when it runs one.

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

#include "passes.hpp"
#include "torch_errors.hpp"

namespace snugfit::hooks {
namespace {

/// Where the latest nodes were made. It has no lock: a race can only spoil one node's credit.
class ForwardSites {
 public:
  void remember(std::uint64_t thread, std::uint64_t node, const void* site) noexcept {
    Entry& entry = entries_[key(thread, node) % kEntries];
    entry.site.store(site, std::memory_order_release);
    entry.key.store(key(thread, node), std::memory_order_release);
  }

  const void* find(std::uint64_t thread, std::uint64_t node) const noexcept {
    const Entry& entry = entries_[key(thread, node) % kEntries];
    return entry.key == key(thread, node) ? entry.site.load() : nullptr;
  }

 private:
  static constexpr std::size_t kEntries = std::size_t{1} << 20;

  struct Entry {
    std::atomic<std::uint64_t> key;
    std::atomic<const void*> site;
  };

  static std::uint64_t key(std::uint64_t thread, std::uint64_t node) noexcept {
    return thread * 0x9e3779b97f4a7c15 + node;
  }

  Entry entries_[kEntries];
};

struct Scope {
  const at::RecordFunction* outermost = nullptr;
  std::uint64_t nodes_before = 0;
  bool is_backward = false;
  const void* forward_site = nullptr;
  std::uint64_t forward_thread = 0;
};

/// A backward pass may run inside another, or inside an operator.
struct OuterScope : at::ObserverContext {
  explicit OuterScope(const Scope& saved) : scope(saved) {}
  Scope scope;
};

constexpr std::string_view kEngineRunsNode = "autograd::engine::evaluate_function";

ForwardSites forward_sites;
CurrentSite current_site = nullptr;
std::atomic<std::uint64_t> main_thread{0};
thread_local Scope scope;
thread_local std::uint64_t credited_nodes = 0;

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& call) {
  if (call.isAsync()) return nullptr;  // It may end on another thread.
  if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    // The node that stores a gradient has no number, and is credited as the one that made it.
    if (call.seqNr() < 0) return nullptr;
    scope.forward_thread = call.forwardThreadId();
    scope.forward_site = forward_sites.find(scope.forward_thread, call.seqNr());
  } else if (std::string_view(call.name()).starts_with(kEngineRunsNode)) {
    auto outer = std::make_unique<OuterScope>(scope);
    scope.outermost = nullptr;
    scope.is_backward = true;
    return outer;
  } else if (scope.outermost == nullptr) {
    scope.outermost = &call;
    scope.nodes_before = at::sequence_number::peek();
  }
  return nullptr;
}

void credit_new_nodes() {
  const std::uint64_t nodes = at::sequence_number::peek();
  if (credited_nodes == nodes) return;
  const std::uint64_t thread = at::RecordFunction::currentThreadId();
  if (credited_nodes == 0 && gettid() == getpid()) main_thread = thread;
  const void* const site = current_site();
  for (; credited_nodes < nodes; ++credited_nodes)
    forward_sites.remember(thread, credited_nodes, site);
}

void leave(const at::RecordFunction& call, at::ObserverContext* context) {
  credit_new_nodes();
  if (scope.outermost == &call) scope.outermost = nullptr;
  if (context == nullptr) return;
  const Scope& outer = static_cast<OuterScope*>(context)->scope;
  scope = outer.is_backward ? outer
                            : Scope{outer.outermost, outer.nodes_before, false, scope.forward_site,
                                    scope.forward_thread};
}

Pass current_pass() noexcept {
  const bool is_in_op = scope.outermost != nullptr;
  return {is_in_op ? scope.outermost->name() : "",
          is_in_op && at::sequence_number::peek() > scope.nodes_before, scope.is_backward,
          scope.forward_site, scope.forward_thread == main_thread};
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const char* snugfit_install(JoinPasses join) noexcept {
  return failure_of([join] {
    current_site = join(&current_pass);
    at::addGlobalCallback(
        at::RecordFunctionCallback(&enter, &leave)
            .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
  });
}

}  // namespace snugfit::hooks
