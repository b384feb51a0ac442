#include "support/random_programs/refusal_check.hpp"

#include <string_view>

#include "support/random_programs/expect.hpp"

namespace snugfit::test {
namespace {

using Cause = OutOfMemoryCause;

bool says(const Refusal& refusal, std::string_view words) {
  return std::string_view(refusal.error.message()).find(words) != std::string_view::npos;
}

void check_holders(const OutOfMemoryReport& report, const ShadowModel::Awake& awake) {
  std::size_t seen = 0;
  std::size_t largest = SIZE_MAX;
  for (const Holder& holder : report.holders) {
    expect(holder.bytes <= std::exchange(largest, holder.bytes), "the holders are out of order");
    if (holder.tag.name() == "(the guard's red zones)") continue;
    const auto known = awake.by_tag.find(holder.tag.id());
    expect(known != awake.by_tag.end(), "a holder holds nothing that is awake");
    expect_equal(holder.bytes, known->second.bytes, "a holder's size");
    expect_equal(holder.blocks, known->second.blocks, "a holder's count of blocks");
    ++seen;
  }
  expect_equal(seen, awake.by_tag.size(), "the number of holders");
}

void check_figures(const Refusal& refusal, const ShadowModel& model, const Snapshot& snapshot) {
  const OutOfMemoryReport& report = *refusal.error.report();
  const ShadowModel::Awake awake = model.awake();
  expect_equal(report.requested_bytes, refusal.bytes, "the request");
  expect_equal(report.limit_bytes, refusal.limit_bytes, "the limit");
  expect_equal(report.live_bytes, awake.bytes, "the live bytes");
  expect(says(refusal, "live " + format_bytes(awake.bytes)), "the message's live bytes are wrong");
  check_holders(report, awake);
  expect(report.neighbours.empty() && report.shared_bytes == 0, "it has found a neighbour");
  expect(model.has_graphs() || report.graph_bytes == 0, "memory is kept for no graph");
  const std::size_t taken = report.live_bytes + report.padding_bytes;
  const std::size_t fixed = taken + report.pinned_bytes + report.graph_bytes;
  expect(taken >= awake.granted_bytes, "the padding is less than the blocks have");
  expect(fixed <= report.held_bytes, "the parts are more than what is held");
  expect(report.pending_bytes <= report.held_bytes - taken, "more is pending than is free");
  if (refusal.is_still_so) expect_equal(report.held_bytes, snapshot.stats.held_bytes, "held");
  if (!refusal.is_plain_to_see) return;
  if (!model.is_capturing())
    expect_equal(fixed, model.pinned_bytes(snapshot), "what live blocks and graphs pin");
  expect(!awake.by_tag.empty() || report.pinned_bytes == 0, "nothing is live, yet it pins memory");
  if (!refusal.is_still_so) return;
  // The direct allocator's snapshot leaves out the padding of its pending blocks.
  std::size_t pending = 0;
  for (const BlockInfo& block : snapshot.blocks)
    pending += block.state == BlockState::kPending ? block.granted_bytes : 0;
  const bool has_pages = report.page_bytes != 0;
  if (has_pages && !model.has_graphs())
    expect_equal(report.pending_bytes, pending, "the pending bytes");
  expect(report.pending_bytes == 0 || pending > 0, "nothing is pending");
}

void check_cause(const Refusal& refusal, const ShadowModel& model, const Snapshot& snapshot) {
  const OutOfMemoryReport& report = *refusal.error.report();
  const ShadowModel::Awake awake = model.awake();
  const std::size_t limit = refusal.limit_bytes;
  const std::size_t most_padding =
      std::max(refusal.options.alignment, model.block_alignment()) * 2 + report.red_zone_bytes;
  expect(report.padded_bytes - refusal.bytes <= most_padding, "the request has too much padding");
  const std::size_t demand = awake.bytes + report.padding_bytes + report.padded_bytes;
  expect((demand > limit) == (report.cause == Cause::kTooMuchLiveData),
         "the cause is wrong about the live data");
  expect(!awake.by_tag.empty() || !(says(refusal, "live blocks") || says(refusal, "less alive")),
         "it blames live blocks, and there are none");
  switch (report.cause) {
    case Cause::kFragmentation:
    case Cause::kPartlyUsedPages: {
      const std::size_t needed =
          detail::round_up(detail::minus(report.padded_bytes, report.bytes_at_hand),
                           std::max<std::size_t>(report.page_bytes, 1));
      const std::size_t fixed =
          model.is_capturing() ? report.held_bytes : model.pinned_bytes(snapshot);
      expect(!refusal.is_plain_to_see || fixed + needed > limit,
             "it blames waste that leaves room");
      break;
    }
    case Cause::kPendingFrees:
      expect(!refusal.options.allow_host_wait || model.is_capturing(), "it could have waited");
      expect(report.pending_bytes > 0, "it blames pending frees, and there are none");
      break;
    case Cause::kGraphMemory:
      expect(report.graph_bytes > 0, "it blames graphs that keep nothing");
      break;
    case Cause::kOutsideMemory:
    case Cause::kDriverRefusal:
      expect(false, "it blames others, and there are none");
      break;
    case Cause::kOptional:
    case Cause::kLargestAllocation:
      expect(false, "the request was not optional, and the device has no largest allocation");
      break;
    case Cause::kTooMuchLiveData:
    case Cause::kAddressSpace:
      break;
  }
}

}  // namespace

void check_refusal(const Refusal& refusal, const ShadowModel& model, const Snapshot& snapshot) {
  try {
    check_figures(refusal, model, snapshot);
    check_cause(refusal, model, snapshot);
  } catch (const std::runtime_error& untrue) {
    throw std::runtime_error("in a refusal, " + std::string(untrue.what()) + ": " +
                             refusal.error.message());
  }
}

std::optional<std::size_t> advised_limit(const Error& error) {
  constexpr std::string_view kWords = "raise the limit to ";
  const std::string message = error.message();
  const std::size_t start = message.find(kWords);
  if (start == std::string::npos) return std::nullopt;
  return std::stoull(message.substr(start + kWords.size())) * kMiB;
}

}  // namespace snugfit::test
