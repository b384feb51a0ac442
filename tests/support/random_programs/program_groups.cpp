// A random program's groups and graphs.
#include "core/status.hpp"
#include "support/random_programs/program.hpp"

namespace snugfit::test {
namespace {

constexpr std::size_t kMaxGroups = 3;
constexpr std::size_t kMaxGraphs = 3;

}  // namespace

void Program::change_groups() {
  if (!has_pages_) return;
  const std::size_t index = choices_.below(kMaxGroups);
  if (index >= groups_.size()) {
    groups_.push_back({must(pool_->create_group())});
  } else if (model_.is_asleep(groups_[index].group)) {
    wake(groups_[index]);
  } else if (!choices_.one_in(4)) {
    sleep(groups_[index]);
  } else {
    steps_.push_back("release " + describe(groups_[index].group));
    must(pool_->release_group(groups_[index].group));
    model_.group_was_released(groups_[index].group);
    groups_.erase(groups_.begin() + static_cast<std::ptrdiff_t>(index));
  }
}

void Program::sleep(GroupState& state) {
  const bool discard = choices_.one_in(3);
  for (Block& block : blocks_) {
    if (block.group != state.group) continue;
    declare_bare_work(block);
    if (discard) block.contents.value.reset();
  }
  state.bytes_before_sleep = 0;
  const Snapshot before = audit();
  for (const RegionInfo& region : before.regions) {
    if (region.group == state.group) state.bytes_before_sleep += region.bytes;
  }
  steps_.push_back("sleep " + describe(state.group) + (discard ? ", discarding" : ""));
  const SleepMode mode = discard ? SleepMode::kDiscardContents : SleepMode::kKeepContents;
  must(insist([&] { return pool_->sleep(state.group, mode); }));
  model_.set_asleep(state.group, true);
  ++outcome_.sleeps;
}

void Program::wake(const GroupState& state) {
  steps_.push_back("wake " + describe(state.group));
  const Status woken = insist([&] { return pool_->wake(state.group); });
  if (woken) return model_.set_asleep(state.group, false);
  expect(woken.error().code() == ErrorCode::kOutOfMemory, woken.error().message());
  model_.accept_failure_count(allocator_.stats());
  check_does_not_fit(state.bytes_before_sleep, 0, woken.error());
  const OutOfMemoryReport* const report = woken.error().report();
  expect(report != nullptr && report->requested_bytes <= state.bytes_before_sleep,
         "a wake asks for more than went to sleep");
  check_explanation(woken.error(), report->requested_bytes, {});
}

void Program::change_graphs() {
  if (graph_driver_ == nullptr || work_.stream_count() == 0) return work_.pass_time();
  const std::size_t index = choices_.below(kMaxGraphs);
  if (index >= graphs_.size()) return capture();
  if (choices_.one_in(3)) return replay(graphs_[index]);
  destroy_graph(index);
}

void Program::capture() {
  const Stream& capturing = work_.stream(choices_.below(work_.stream_count()));
  const bool bare = options_.bare_handles && choices_.one_in(3);
  const StreamRef stream = bare ? StreamRef::bare(capturing.native()) : capturing;
  Graph& graph = graphs_.emplace_back(Graph{.number = ++last_graph_});
  const bool announced = pool_ != nullptr && choices_.one_in(2);
  ++(announced ? outcome_.announced_captures : outcome_.unannounced_captures);
  steps_.push_back((announced ? "announce a capture on " : "capture on ") + describe(stream));
  if (announced) {
    graph.group = must(pool_->create_group());
    model_.pin(graph.number, graph.group);
    must(pool_->begin_capture(graph.group, stream));
  }
  graph_driver_->begin(stream.native());
  const detail::ScopeExit end([&] {
    graph.native = graph_driver_->end(stream.native());
    if (announced) (void)pool_->end_capture(graph.group);
  });
  model_.set_capturing(graph.number);
  for (std::uint64_t left = 1 + choices_.below(8); left > 0; --left) {
    if (choices_.one_in(8)) must(allocator_.trim({.wait = choices_.one_in(2)}));
    if (choices_.one_in(2)) allocate_in_capture(graph, stream);
    if (choices_.one_in(2)) free_in_capture(graph, stream);
    if (choices_.one_in(8)) shrink_in_capture(graph, stream);
  }
  model_.set_capturing(0);
  steps_.emplace_back("end the capture");
}

/// A capture stops memory from moving, so any refusal may be right.
void Program::allocate_in_capture(Graph& graph, const StreamRef& stream) {
  const std::size_t bytes = pick_size() / 4 + 1;
  steps_.push_back("allocate " + std::to_string(bytes) + " in the capture");
  const Result<void*> address = allocator_.allocate(bytes, {.stream = stream});
  if (!address) return note_refusal(address.error(), bytes, {});
  const Block& block = add_block(*address, bytes, {.stream = stream, .group = graph.group});
  model_.keep_for_graph(graph.number, *address);
  graph.writes.push_back(block.contents);
}

void Program::free_in_capture(const Graph& graph, const StreamRef& stream) {
  if (blocks_.empty()) return;
  if (choices_.one_in(2)) std::swap(blocks_[choices_.below(blocks_.size())], blocks_.back());
  const Block& block = blocks_.back();
  if (block.group != Group{} && block.group != graph.group) return;
  void* const address = block.contents.address;
  // Without a stream, the free is the capture's only if the block's own stream is capturing.
  const bool is_own = std::any_of(graph.writes.begin(), graph.writes.end(),
                                  [&](const Contents& own) { return own.address == address; });
  const StreamRef named = is_own && choices_.one_in(3) ? StreamRef() : stream;
  steps_.push_back("free " + format_address(address) + " in the capture on " + describe(named));
  model_.keep_for_graph(graph.number, address);
  must(allocator_.deallocate(address, named));
  model_.freed(address);
  blocks_.pop_back();
}

void Program::shrink_in_capture(const Graph& graph, const StreamRef& stream) {
  if (blocks_.empty() || pool_ == nullptr) return;
  Block& block = blocks_[choices_.below(blocks_.size())];
  void* const address = block.contents.address;
  if (block.group != Group{} || block.contents.bytes < 2 || model_.is_kept(address) ||
      (!block.undeclared.is_none() && !knows_bare_streams_)) {
    return;
  }
  const std::size_t bytes = 1 + choices_.below(block.contents.bytes - 1);
  // An unannounced graph becomes one of the block's users.
  model_.keep_for_graph(
      graph.number, address,
      graph.group == Group{} ? 0 : detail::align_up(bytes, model_.block_alignment()));
  shrink(block, bytes, stream);
}

/// Any stream may launch a graph, and it writes what its capture allocated.
void Program::replay(const Graph& graph) {
  const Stream& stream = work_.stream(choices_.below(work_.stream_count()));
  steps_.push_back("replay graph " + std::to_string(graph.number) + " on " + describe(stream));
  for (Contents contents : graph.writes) work_.write(contents, stream);
  must(stream.synchronize());
}

void Program::destroy_graph(std::size_t index) {
  const Graph& graph = graphs_[index];
  steps_.push_back("destroy graph " + std::to_string(graph.number));
  if (graph.group != Group{}) {
    must(pool_->release_group(graph.group));
    model_.group_was_released(graph.group);
  }
  model_.graph_died(graph.number);
  graphs_.erase(graphs_.begin() + static_cast<std::ptrdiff_t>(index));
}

}  // namespace snugfit::test
