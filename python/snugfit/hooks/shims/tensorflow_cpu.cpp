// Puts TensorFlow's CPU tensors on the host pool, through its registry of allocators.

// TensorFlow is built as C++17, where Abseil has a class of its own for this.
#include <absl/base/config.h>
#undef ABSL_HAVE_STD_SOURCE_LOCATION
#undef ABSL_USES_STD_SOURCE_LOCATION

#include <xla/tsl/framework/allocator.h>
#include <xla/tsl/framework/allocator_registry.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "callers.hpp"
#include "client.hpp"
#include "overdraft.hpp"
#include "shim_lock.hpp"

namespace snugfit::hooks {

// To register after the first allocation aborts the process, and only a private field says whether
// there has been one. An explicit instantiation may name that.
bool has_allocated(const tsl::AllocatorFactoryRegistry& registry);
template <bool tsl::AllocatorFactoryRegistry::*Field>
struct FirstAllocation {
  friend bool has_allocated(const tsl::AllocatorFactoryRegistry& registry) {
    return registry.*Field;
  }
};
template struct FirstAllocation<&tsl::AllocatorFactoryRegistry::first_alloc_made_>;

namespace {

/// TensorFlow's own have 200 at most.
constexpr int kPriority = 1000;

thread_local std::optional<Error> operators_refusal;

bool is_onednns(std::string_view function) { return function.find("Mkl") != function.npos; }

bool batches_or_serves_xla(std::string_view function) {
  const auto is = [&](std::string_view mangled) { return function.find(mangled) != function.npos; };
  return is("4data9CopyBatchE") || is("21EnsureOutputAllocatedE") ||
         is("18TfAllocatorAdapter8AllocateE");
}

/// Only operators ask for their requests to be logged. They look at what they get, except for
/// oneDNN's. Of the other callers only tf.data's batching and XLA are known to.
bool survives_null(const tsl::AllocationAttributes& attributes) {
  return attributes.allocation_will_be_logged ? !is_called_from<is_onednns>()
                                              : is_called_from<batches_or_serves_xla>();
}

class CpuAllocator final : public tsl::Allocator {
 public:
  explicit CpuAllocator(Client& client) : client_(client), overdraft_(client) {}

  Overdraft& overdraft() noexcept { return overdraft_; }

  /// For an error that names no allocator.
  std::optional<Error> take_other_refusal() {
    const ShimLock lock;
    return std::exchange(other_refusal_, std::nullopt);
  }

  /// An allocator can only return null. An operator's error, on the same thread, ends with the
  /// allocator's name, so that is where the explanation goes.
  std::string Name() override {
    const std::optional<Error> error = std::exchange(operators_refusal, std::nullopt);
    return error ? std::string("snugfit\nsnugfit: ") + error->message() + "\n" : "snugfit";
  }

  void* AllocateRaw(std::size_t alignment, std::size_t bytes) override {
    return AllocateRaw(alignment, bytes, {});
  }

  void* AllocateRaw(std::size_t alignment, std::size_t bytes,
                    const tsl::AllocationAttributes& attributes) override {
    const Result<void*> block = overdraft_.allocate(std::max<std::size_t>(bytes, 1), alignment,
                                                    [&] { return survives_null(attributes); });
    if (!block) {
      const ShimLock lock;
      (attributes.allocation_will_be_logged ? operators_refusal : other_refusal_) = block.error();
      return nullptr;
    }
    raise_to(peak_bytes_, client_.live_bytes());
    raise_to(largest_bytes_, bytes);
    return *block;
  }

  void DeallocateRaw(void* pointer) override {
    if (pointer != nullptr) overdraft_.deallocate(pointer);
  }

  std::optional<tsl::AllocatorStats> GetStats() override {
    tsl::AllocatorStats stats;
    stats.num_allocs = static_cast<std::int64_t>(client_.allocation_count() - cleared_count_);
    stats.bytes_in_use = static_cast<std::int64_t>(client_.live_bytes());
    stats.peak_bytes_in_use = static_cast<std::int64_t>(peak_bytes_);
    stats.largest_alloc_size = static_cast<std::int64_t>(largest_bytes_);
    return stats;
  }

  /// The summary's figures stay.
  bool ClearStats() override {
    cleared_count_ = client_.allocation_count();
    peak_bytes_ = client_.live_bytes();
    largest_bytes_ = 0;
    return true;
  }

  tsl::AllocatorMemoryType GetMemoryType() const override {
    return tsl::AllocatorMemoryType::kHostPageable;
  }

 private:
  Client& client_;
  Overdraft overdraft_;
  std::optional<Error> other_refusal_;  // Needs the ShimLock.
  std::atomic<std::uint64_t> cleared_count_{0};
  std::atomic<std::size_t> peak_bytes_{0};
  std::atomic<std::size_t> largest_bytes_{0};
};

/// For a pool that TensorFlow puts on top.
class Regions final : public tsl::SubAllocator {
 public:
  explicit Regions(CpuAllocator& source) : SubAllocator({}, {}), source_(source) {}

  void* Alloc(std::size_t alignment, std::size_t bytes, std::size_t* received) override {
    *received = bytes;
    return source_.AllocateRaw(alignment, bytes);
  }
  void Free(void* pointer, std::size_t /*bytes*/) override { source_.DeallocateRaw(pointer); }
  bool SupportsCoalescing() const override { return false; }

 private:
  CpuAllocator& source_;
};

/// The registry takes what this makes, and is never destroyed.
class Factory final : public tsl::AllocatorFactory {
 public:
  explicit Factory(CpuAllocator& allocator) : allocator_(allocator) {}

  tsl::Allocator* CreateAllocator() override { return &allocator_; }
  tsl::SubAllocator* CreateSubAllocator(int /*numa_node*/) override {
    return new Regions(allocator_);
  }

 private:
  CpuAllocator& allocator_;
};

CpuAllocator* installed = nullptr;

const char* kept_message(const std::optional<Error>& error) {
  static thread_local std::string message;
  return error ? (message = error->message()).c_str() : nullptr;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

/// Returns null, or why it failed.
const char* snugfit_install(OpenClient open) {
  tsl::AllocatorFactoryRegistry& registry = *tsl::AllocatorFactoryRegistry::singleton();
  if (has_allocated(registry))
    return "TensorFlow has already started; install the hook before its first tensor";
  const Result<Client*> client = open("tensorflow", "host");
  if (!client) return kept_message(client.error());
  installed = new CpuAllocator(**client);
  registry.Register(__FILE__, __LINE__, "snugfit", kPriority, new Factory(*installed));
  return nullptr;
}

void snugfit_find_overdraft_count(const void** count) { *count = &installed->overdraft().count(); }

void snugfit_find_overdraft_thread(pthread_t* thread) {
  *thread = installed->overdraft().last_thread();
}

// These two give null if there is nothing to explain.
const char* snugfit_settle_overdraft() { return kept_message(installed->overdraft().settle()); }
const char* snugfit_take_refusal() { return kept_message(installed->take_other_refusal()); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace snugfit::hooks
