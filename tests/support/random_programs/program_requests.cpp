// A random program's requests and frees.
#include <bit>

#include "allocator/automatic_limit.hpp"
#include "support/random_programs/program.hpp"
#include "support/random_programs/refusal_check.hpp"

namespace snugfit::test {

std::size_t Program::pick_size() {
  const std::size_t largest =
      std::max<std::size_t>(options_.largest_block != 0 ? options_.largest_block : limit_ / 4, 1);
  const bool is_large = options_.crowded ? !choices_.one_in(8) : choices_.one_in(2);
  const std::size_t scale = choices_.below(is_large ? 4 : std::bit_width(largest));
  const std::size_t bytes = 1 + choices_.below(std::max<std::size_t>(largest >> scale, 1));
  return choices_.one_in(4) ? std::bit_floor(bytes) : bytes;
}

StreamRef Program::pick_stream() {
  const std::size_t index = choices_.below(work_.stream_count() + 1);
  if (index == 0) return {};
  const Stream& stream = work_.stream(index - 1);
  return options_.bare_handles && choices_.one_in(4) ? StreamRef::bare(stream.native()) : stream;
}

AllocationOptions Program::pick_options() {
  static const Tag kTags[] = {Tag(), Tag("weights"), Tag("activations")};
  AllocationOptions options{.stream = pick_stream(), .tag = kTags[choices_.below(3)]};
  options.allow_host_wait = !choices_.one_in(8);
  options.synchronous = choices_.one_in(16);
  if (choices_.one_in(32)) {
    options.shareable = true;
    return options;
  }
  options.optional = choices_.one_in(16);
  const std::size_t widest = std::min(limit_ / 8, 8 * kMiB) | 1;
  if (choices_.one_in(6))
    options.alignment = std::size_t{1} << choices_.below(std::bit_width(widest));
  if (!groups_.empty() && choices_.one_in(options_.crowded ? 32 : 4)) {
    const Group group = groups_[choices_.below(groups_.size())].group;
    if (!model_.is_asleep(group)) options.group = group;
  }
  return options;
}

void Program::allocate() {
  if (choices_.one_in(64)) return allocate_what_is_available();
  std::size_t bytes = pick_size();
  AllocationOptions options = pick_options();
  if (has_growables_ && !options.shareable && choices_.one_in(options_.crowded ? 24 : 6)) {
    options.max_bytes = bytes + 2 * pick_size();
    if (choices_.one_in(8)) bytes = 0;
  }
  steps_.push_back(
      "allocate " + std::to_string(bytes) + " aligned " + std::to_string(options.alignment) +
      " on " + describe(options.stream) + " in " + describe(options.group) +
      (options.shareable ? ", shareable" : "") + (options.synchronous ? ", synchronous" : "") +
      (options.allow_host_wait ? "" : ", not waiting") + (options.optional ? ", optional" : "") +
      (options.max_bytes != 0 ? ", up to " + std::to_string(options.max_bytes) : ""));
  const auto request = [&] { return allocator_.allocate(bytes, options); };
  Result<void*> address = nullptr;
  if (options.optional) {
    address = request();
    if (!address) note_brief_refusal(address.error(), bytes, options);
    options.optional = false;
  }
  if (!options.allow_host_wait && (!address || *address == nullptr)) {
    const std::uint64_t waits = host_waits();
    address = request();
    expect_equal(host_waits(), waits, "the count of host waits, when they are forbidden,");
    if (!address) note_refusal(address.error(), bytes, options);
    if (!address && choices_.one_in(2) && raises_the_limit_as_advised(address.error()))
      address = must(request());
    options.allow_host_wait = true;
    if (!address && address.error().report()->cause == OutOfMemoryCause::kPendingFrees) {
      address = request();
      ++outcome_.advice_followed;
      // What a guard's pending blocks would free depends on where they lie, which it cannot see.
      // On a real device, work that finishes meanwhile changes the pool's choices.
      if (!address && !has_guard_ && simulated_ != nullptr && !lacks_addresses(address.error()))
        throw std::runtime_error(std::string("the advised wait did not help: ") +
                                 address.error().message());
      if (!address) note_refusal(address.error(), bytes, options);
    }
  }
  if (!address || *address == nullptr) address = insist(request);
  if (!address) {
    check_does_not_fit(bytes, options.alignment, address.error());
    note_refusal(address.error(), bytes, options);
    if (!raises_the_limit_as_advised(address.error())) return;
    address = must(request());
  }
  Block& block = add_block(*address, bytes, options);
  if (options.synchronous) work_.write_from_the_host(*address, bytes);
  if (!choices_.one_in(10)) work_.write(block.contents, options.stream);
}

void Program::allocate_what_is_available() {
  const std::size_t bytes = allocator_.available_bytes();
  steps_.push_back("allocate all " + std::to_string(bytes) + " that are available");
  const AllocationOptions options{.stream = pick_stream(), .optional = true};
  const Result<void*> address = allocator_.allocate(bytes, options);
  if (!address && options_.few_addresses) return model_.refused();
  if (must(address) == nullptr) return;
  add_block(*address, bytes, options);
  must(allocator_.deallocate(*address, options.stream));
  model_.freed(*address);
  blocks_.pop_back();
}

void Program::note_brief_refusal(const Error& error, std::size_t bytes,
                                 const AllocationOptions& options) {
  expect(error.report() != nullptr && error.report()->is_optional, error.message());
  expect_equal(error.report()->live_bytes, model_.awake().bytes, "the live bytes");
  expect(error.report()->shortfall_bytes > 0 || bytes == 0 || lacks_addresses(error),
         "a refusal lacks nothing");
  model_.refused();
  // It leaves an automatic limit's reserve alone.
  if (options.allow_host_wait && detail::AutomaticLimit::of(*allocator_.budget()) == nullptr &&
      !options_.few_addresses)
    check_does_not_fit(bytes, options.alignment, error);
}

Program::Block& Program::add_block(void* address, std::size_t bytes,
                                   const AllocationOptions& options) {
  steps_.back() += ": " + format_address(address);
  ++outcome_.allocations;
  const BlockInfo info = must(allocator_.block_info(address));
  expect(info.address == address, "block_info describes another block");
  model_.allocated(info, bytes, options);
  if (model_.has_second_address(info) && lies_in_a_view(address)) {
    steps_.back() += ", in a view";
    ++outcome_.blocks_in_views;
  }
  Block& block = blocks_.emplace_back(Block{{address, bytes}, options.group});
  if (options.stream.is_bare()) block.undeclared = options.stream;
  return block;
}

bool Program::lies_in_a_view(const void* block) const {
  const std::vector<AliasInfo> aliases = must(allocator_.snapshot()).aliases;
  return std::any_of(aliases.begin(), aliases.end(), [&](const AliasInfo& alias) {
    return detail::to_address(block) - detail::to_address(alias.address) < alias.bytes;
  });
}

std::uint64_t Program::host_waits() const {
  return simulated_ != nullptr ? simulated_->calls(Calls::kHostWaits)
                               : allocator_.stats().host_waits;
}

void Program::note_refusal(const Error& error, std::size_t bytes,
                           const AllocationOptions& options) {
  steps_.back() += ": refused";
  check_explanation(error, bytes, options);
  model_.refused();
  ++outcome_.refusals;
}

void Program::check_explanation(const Error& error, std::size_t bytes,
                                const AllocationOptions& options) {
  expect(error.code() == ErrorCode::kOutOfMemory && error.report() != nullptr, error.message());
  check_refusal({error, bytes, options, limit_, simulated_ != nullptr, !has_guard_}, model_,
                must(allocator_.snapshot()));
  outcome_.causes.insert(error.report()->cause);
}

/// By an eighth in all, so that the program stays near its limit.
bool Program::raises_the_limit_as_advised(const Error& error) {
  const std::size_t advised = advised_limit(error).value_or(SIZE_MAX);
  if (simulated_ == nullptr || options_.few_addresses || advised > start_.limit_bytes / 8 * 9)
    return false;
  steps_.push_back("raise the limit to " + std::to_string(advised) + " as advised, and ask again");
  allocator_.budget()->set_limit(limit_ = advised);
  ++outcome_.advice_followed;
  return true;
}

bool Program::lacks_addresses(const Error& error) const {
  return options_.few_addresses && error.report() != nullptr &&
         error.report()->cause == OutOfMemoryCause::kAddressSpace;
}

void Program::check_does_not_fit(std::size_t bytes, std::size_t alignment, const Error& error) {
  if (lacks_addresses(error)) return;
  const std::size_t pinned = model_.pinned_bytes(must(allocator_.snapshot()));
  // Others promise less: only an allocator with nothing live has no excuse.
  const std::size_t needed = has_pages_
                                 ? detail::round_up(bytes, allocator_.device()->info().page_bytes)
                             : pinned == 0 ? 2 * (bytes + alignment)
                                           : limit_;
  if (pinned + needed > limit_) return;
  throw std::runtime_error("refused although live blocks pin only " + std::to_string(pinned) +
                           " bytes: " + error.message());
}

void Program::declare_use(const Block& block, const StreamRef& stream) {
  steps_.push_back("record use of " + format_address(block.contents.address) + " on " +
                   describe(stream));
  must(insist([&] { return allocator_.record_use(block.contents.address, stream); }));
}

/// Only a device that cannot follow a bare handle by itself needs this.
void Program::declare_bare_work(Block& block) {
  if (!block.undeclared.is_none() && !knows_bare_streams_)
    declare_use(block, std::exchange(block.undeclared, {}));
}

void Program::use_block() {
  const Block& block = blocks_[choices_.below(blocks_.size())];
  if (model_.is_asleep(block.group)) return;
  const StreamRef stream = pick_stream();
  const bool declare_first = (!stream.is_bare() || knows_bare_streams_) && choices_.one_in(2);
  if (declare_first) declare_use(block, stream);
  work_.read(block.contents, stream);
  if (!declare_first) declare_use(block, stream);
}

void Program::free_block() {
  std::swap(blocks_[choices_.below(blocks_.size())], blocks_.back());
  Block& block = blocks_.back();
  void* const address = block.contents.address;
  const bool as_allocated = !block.undeclared.is_none() && !choices_.one_in(3);
  const StreamRef stream = as_allocated ? block.undeclared : pick_stream();
  if (!as_allocated) declare_bare_work(block);
  // Not always: the read would order this stream after the write, which the free itself must.
  if (!model_.is_asleep(block.group) && !choices_.one_in(2)) work_.read(block.contents, stream);
  steps_.push_back("free " + format_address(address) + " on " + describe(stream));
  must(insist([&] { return allocator_.deallocate(address, stream); }));
  model_.freed(address);
  blocks_.pop_back();
  if (choices_.one_in(16)) expect(!allocator_.deallocate(address), "a double free succeeded");
}

}  // namespace snugfit::test
