// A random program's resizes.
#include "support/random_programs/program.hpp"

namespace snugfit::test {

void Program::resize_block() {
  // The newest is the likeliest to have room after it.
  const bool is_newest = choices_.one_in(4);
  Block& block = is_newest ? blocks_.back() : blocks_[choices_.below(blocks_.size())];
  void* const address = block.contents.address;
  const BlockInfo old = must(allocator_.block_info(address));
  if (model_.is_kept(address)) return;
  if (model_.is_asleep(block.group))
    return expect_error(allocator_.resize(address, 1), ErrorCode::kFailedPrecondition);
  std::size_t bytes = choices_.one_in(2)
                          ? old.requested_bytes + pick_size() / 2
                          : old.requested_bytes - std::min(old.requested_bytes, pick_size() / 2);
  if (choices_.one_in(8)) bytes = choices_.below(old.requested_bytes + 1);
  if (old.max_bytes != 0 && bytes > old.max_bytes) {
    expect_error(allocator_.resize(address, bytes), ErrorCode::kPastMaxBytes);
    bytes = old.max_bytes;
  }
  if (bytes == 0 && old.max_bytes == 0)
    return expect_error(allocator_.resize(address, 0), ErrorCode::kInvalidArgument);
  declare_bare_work(block);
  if (allocator_.device()->info().host_accessible && bytes > 0 && choices_.one_in(3))
    return reallocate(block, old, bytes);
  bytes > old.requested_bytes ? grow(block, old, bytes) : shrink(block, bytes, pick_stream());
}

void Program::shrink(Block& block, std::size_t bytes, const StreamRef& stream) {
  void* const address = block.contents.address;
  const bool is_same = bytes == block.contents.bytes;
  // Only a call that changes the block makes the stream one of its own.
  if (!is_same && !model_.is_capturing() && choices_.one_in(2)) work_.read(block.contents, stream);
  steps_.push_back("shrink " + format_address(address) + " to " + std::to_string(bytes) + " on " +
                   describe(stream));
  const auto request = [&] { return allocator_.resize(address, bytes, {.stream = stream}); };
  must(model_.is_capturing() ? request() : insist(request));
  block.contents.bytes = bytes;
  model_.resized(must(allocator_.block_info(address)), bytes);
  outcome_.shrinks_in_views += lies_in_a_view(address) ? 1 : 0;
  ++outcome_.shrinks;
}

void Program::grow(Block& block, const BlockInfo& old, std::size_t bytes) {
  const ResizeOptions options{.stream = pick_stream(),
                              .allow_host_wait = !choices_.one_in(8),
                              .synchronous = choices_.one_in(16)};
  steps_.push_back("grow " + format_address(old.address) + " to " + std::to_string(bytes) + " on " +
                   describe(options.stream) + (options.synchronous ? ", synchronous" : "") +
                   (options.allow_host_wait ? "" : ", not waiting"));
  const std::uint64_t waits = host_waits();
  const auto request = [&] { return allocator_.resize(old.address, bytes, options); };
  const Status grown = options.allow_host_wait ? insist(request) : request();
  expect(options.allow_host_wait || host_waits() == waits, "a growth waited, though forbidden");
  if (!grown) return check_refused_growth(grown.error(), old, bytes, options.allow_host_wait);
  model_.resized(must(allocator_.block_info(old.address)), bytes);
  if (options.stream.is_bare() && block.undeclared != options.stream) {
    declare_bare_work(block);
    block.undeclared = options.stream;
  }
  if (options.synchronous) {
    work_.write_from_the_host(
        detail::to_pointer(detail::to_address(old.address) + old.requested_bytes),
        bytes - old.requested_bytes);
  }
  work_.extend(block.contents, bytes, options.stream);
  ++(old.max_bytes != 0 ? outcome_.growths_up_to_max_bytes : outcome_.growths_into_free_room);
}

void Program::check_refused_growth(const Error& error, const BlockInfo& old, std::size_t bytes,
                                   bool may_wait) {
  const BlockInfo now = must(allocator_.block_info(old.address));
  expect(now.requested_bytes == old.requested_bytes && now.granted_bytes == old.granted_bytes,
         "a refused growth changed the block");
  const Snapshot snapshot = must(allocator_.snapshot());
  if (error.code() == ErrorCode::kNoRoomInPlace) {
    const bool has_an_excuse =
        model_.has_graphs() ||
        (!may_wait && (has_guard_ || old.granted_bytes > old.requested_bytes));
    const bool lacks_room =
        old.max_bytes == 0 && (pool_ == nullptr || lies_in_a_view(old.address) ||
                               !ShadowModel::is_free_up_to(old, bytes, snapshot));
    return expect(has_an_excuse || lacks_room, error.message());
  }
  note_refusal(error, bytes - old.requested_bytes, {.allow_host_wait = may_wait});
  if (!has_pages_ || !may_wait) return;
  const std::size_t at_hand = ShadowModel::bytes_after_in_its_region(old, snapshot);
  expect_equal(error.report()->bytes_at_hand,
               bytes > limit_ ? error.report()->bytes_at_hand : at_hand, "the bytes at hand");
  check_does_not_fit(detail::minus(bytes - old.requested_bytes, at_hand), 0, error);
}

void Program::reallocate(Block& block, const BlockInfo& old, std::size_t bytes) {
  if (model_.was_released(block.group)) return;
  steps_.push_back("reallocate " + format_address(old.address) + " to " + std::to_string(bytes));
  const Result<void*> address = allocator_.reallocate(old.address, bytes);
  model_.accept_failure_count(allocator_.stats());
  if (!address) return expect_error(address, ErrorCode::kOutOfMemory);
  const BlockInfo now = must(allocator_.block_info(*address));
  if (*address == old.address) {
    model_.resized(now, bytes);
  } else {
    model_.moved(old.address, now, bytes, allocator_.stats());
    outcome_.remaps += now.max_bytes != 0 ? 1 : 0;
  }
  // A call that changes nothing has not made the default stream one of the block's.
  if (*address == old.address && bytes == old.requested_bytes) return;
  block.contents.address = *address;
  block.contents.bytes = std::min(bytes, block.contents.bytes);
  work_.read(block.contents, {});
  work_.extend(block.contents, bytes, {});
}

}  // namespace snugfit::test
