#pragma once

#include "core/text.hpp"
#include "snugfit/bfc_allocator.hpp"
#include "support/random_programs/expect.hpp"
#include "support/random_programs/graph_driver.hpp"
#include "support/random_programs/random_program.hpp"
#include "support/random_programs/shadow_model.hpp"
#include "support/random_programs/workload.hpp"

namespace snugfit::test {

using detail::format_address;

inline std::string describe(const StreamRef& stream) {
  if (stream.is_none()) return "no stream";
  return (stream.is_bare() ? "bare " : "stream ") + format_address(stream.native());
}

inline std::string describe(Group group) {
  return "group " + std::to_string(static_cast<std::uint64_t>(group));
}

/// One random program. Each step throws if a property breaks.
class Program {
 public:
  Program(Allocator& allocator, Choices& choices, const ProgramOptions& options,
          ProgramOutcome& outcome, std::vector<std::string>& steps);

  void run();

 private:
  struct Block {
    Contents contents;
    Group group{};
    /// The bare handle that it was allocated on, until a later call has named that again.
    StreamRef undeclared{};
  };

  struct Graph {
    std::uint64_t number = 0;
    Group group{};  ///< If it was announced.
    std::shared_ptr<void> native{};
    std::vector<Contents> writes{};
  };

  struct GroupState {
    Group group{};
    std::size_t bytes_before_sleep = 0;
  };

  /// Runs `call`, now and then with one driver call failing. If that made it fail, gives nothing.
  template <typename Call>
  auto with_flaky_driver(Call call) -> std::optional<decltype(call())> {
    if (simulated_ == nullptr || !options_.device_failures || !choices_.one_in(12)) return call();
    const Fault fault{
        .calls = choices_.one_in(2) ? Calls::kAll : Calls::kAcquiring,
        .nth = 1 + choices_.below(choices_.one_in(2) ? 12 : 3),
        .code = choices_.one_in(2) ? ErrorCode::kDeviceError : ErrorCode::kOutOfMemory};
    simulated_->inject(fault);
    auto result = call();
    if (simulated_->clear_fault() == 0) return result;
    ++outcome_.injected_failures;
    steps_.back() += std::string(fault.calls == Calls::kAll ? " [call " : " [acquiring call ") +
                     std::to_string(fault.nth) + " failed with " + to_string(fault.code) + "]";
    model_.accept_failure_count(allocator_.stats());
    if (result) return result;
    return std::nullopt;
  }

  /// After a driver's failure, the same call must work.
  template <typename Call>
  auto insist(Call call) {
    auto result = with_flaky_driver(call);
    return result ? *std::move(result) : call();
  }

  // random_program.cpp
  void step();
  void replace_stream();
  void trim();
  void misuse();
  void check_device() const;
  Snapshot audit() const;

  // program_requests.cpp
  std::size_t pick_size();
  StreamRef pick_stream();
  AllocationOptions pick_options();
  void allocate();
  void allocate_what_is_available();
  void note_brief_refusal(const Error& error, std::size_t bytes, const AllocationOptions& options);
  Block& add_block(void* address, std::size_t bytes, const AllocationOptions& options);
  bool lies_in_a_view(const void* block) const;
  std::uint64_t host_waits() const;
  void note_refusal(const Error& error, std::size_t bytes, const AllocationOptions& options);
  void check_explanation(const Error& error, std::size_t bytes, const AllocationOptions& options);
  bool raises_the_limit_as_advised(const Error& error);
  bool lacks_addresses(const Error& error) const;
  void check_does_not_fit(std::size_t bytes, std::size_t alignment, const Error& error);
  void declare_use(const Block& block, const StreamRef& stream);
  void declare_bare_work(Block& block);
  void use_block();
  void free_block();

  // program_resizes.cpp
  void resize_block();
  void shrink(Block& block, std::size_t bytes, const StreamRef& stream);
  void grow(Block& block, const BlockInfo& old, std::size_t bytes);
  void check_refused_growth(const Error& error, const BlockInfo& old, std::size_t bytes,
                            bool may_wait);
  void reallocate(Block& block, const BlockInfo& old, std::size_t bytes);

  // program_groups.cpp
  void change_groups();
  void sleep(GroupState& state);
  void wake(const GroupState& state);
  void change_graphs();
  void capture();
  void allocate_in_capture(Graph& graph, const StreamRef& stream);
  void free_in_capture(const Graph& graph, const StreamRef& stream);
  void shrink_in_capture(const Graph& graph, const StreamRef& stream);
  void replay(const Graph& graph);
  void destroy_graph(std::size_t index);

  Allocator& allocator_;
  BfcAllocator* const pool_;
  const bool has_pages_;
  const bool has_guard_;
  const bool has_growables_;
  Choices& choices_;
  const ProgramOptions& options_;
  ProgramOutcome& outcome_;
  std::vector<std::string>& steps_;
  Workload work_;
  SimulatedDevice* const simulated_;
  std::optional<SimulatedGraphDriver> simulated_graphs_;
  GraphDriver* graph_driver_;
  bool knows_bare_streams_ = false;
  const Stats start_;
  std::size_t limit_;
  std::size_t others_bytes_ = 0;
  std::uint64_t others_calls_ = 0;
  ShadowModel model_;
  std::vector<Block> blocks_;
  std::vector<GroupState> groups_;
  std::vector<Graph> graphs_;
  std::uint64_t last_graph_ = 0;
  bool growing_ = true;
};

}  // namespace snugfit::test
