// What a server can export: failures as they happen, and live bytes by tag.
#include "allocator/stack_fixture.hpp"

namespace snugfit::test {
namespace {

class Metrics : public OnEachStack {
 protected:
  const std::shared_ptr<Allocator> allocator =
      open_on(must(HostDevice::create()), "limit=16MiB").top;
};
SNUGFIT_RUN_ON_EACH_STACK(Metrics);

TEST_P(Metrics, AnObserverHearsEachRefusalAsTheCallerGetsIt) {
  std::vector<std::string> heard;
  Subscription observer = allocator->on_failure([&](const Error& error) {
    heard.emplace_back(error.message());
    EXPECT_FALSE(allocator->allocate(kGiB)) << "and hears nothing of its own";
    throw std::runtime_error("its own business");
  });
  must(allocator->deallocate(must(allocator->allocate(12 * kMiB))));
  must(allocator->allocate(12 * kMiB));
  EXPECT_FALSE(allocator->allocate(1, {.alignment = 3}));
  const Result<void*> refused = allocator->allocate(8 * kMiB);
  const Result<void*> declined = allocator->allocate(8 * kMiB, {.optional = true});
  EXPECT_EQ(heard,
            (std::vector<std::string>{refused.error().message(), declined.error().message()}));
  observer.cancel();
  EXPECT_FALSE(allocator->allocate(8 * kMiB));
  EXPECT_EQ(heard.size(), 2U);
}

TEST_P(Metrics, AnOptionalRefusalIsBriefAndTrue) {
  must(allocator->allocate(12 * kMiB, {.tag = Tag("weights")}));
  const Result<void*> refused =
      allocator->allocate(8 * kMiB, {.retry_on_failure = true, .optional = true});
  const OutOfMemoryReport& report = report_of(refused);
  EXPECT_TRUE(report.is_optional && report.holders.empty());
  EXPECT_EQ(report.cause, OutOfMemoryCause::kTooMuchLiveData);
  EXPECT_EQ(report.requested_bytes, 8 * kMiB);
  EXPECT_EQ(report.live_bytes, 12 * kMiB);
  EXPECT_GE(report.shortfall_bytes, 4 * kMiB);
  must(allocator->allocate(allocator->available_bytes(), {.optional = true}));
  EXPECT_LT(allocator->available_bytes(), kPage);
}

TEST_P(Metrics, HoldersFollowRequestsResizesAndFreesOfAnyTag) {
  // Past the names that last for ever.
  std::vector<Tag> tags;
  while (tags.empty() || tags.back().id() <= detail::kLastPermanentTag)
    tags.emplace_back("request " + std::to_string(tags.size()));
  for (const Tag& tag : {tags.front(), tags.back()}) {
    void* const plain = must(allocator->allocate(10));
    void* const first = must(allocator->allocate(3000, {.tag = tag}));
    void* const second = must(allocator->allocate(500, {.tag = tag}));
    must(allocator->resize(first, 1000));
    EXPECT_EQ(must(allocator->holders()), (std::vector<Holder>{{tag, 1500, 2}, {Tag(), 10, 1}}));
    for (void* const block : {plain, first, second}) must(allocator->deallocate(block));
    EXPECT_TRUE(must(allocator->holders()).empty());
  }
}

}  // namespace
}  // namespace snugfit::test
