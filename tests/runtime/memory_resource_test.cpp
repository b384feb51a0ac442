#include <map>

#include "runtime/adapter_fixture.hpp"

namespace snugfit::test {
namespace {

TEST(MemoryResource, ServesStandardContainers) {
  const auto pool = pool_on("host");
  MemoryResource resource = must(MemoryResource::create(pool));
  {
    std::pmr::vector<int> numbers(1000, 7, &resource);
    std::map<int, int, std::less<>, StdAllocator<std::pair<const int, int>>> squares(resource);
    for (int number = 0; number < 10; ++number) squares[number] = number * number;
    EXPECT_EQ(pool->stats().live_blocks, 11U);
    EXPECT_TRUE(pool->block_info(numbers.data()));
    EXPECT_THROW(numbers.reserve(kGiB), AllocationError);
    EXPECT_EQ(numbers.back() * numbers.back(), squares.at(7));
  }
  void* const empty = resource.allocate(0, 4096);
  EXPECT_TRUE(empty != nullptr && reinterpret_cast<std::uintptr_t>(empty) % 4096 == 0);
  resource.deallocate(empty, 0, 4096);
  EXPECT_EQ(pool->stats().live_blocks, 0U);
  EXPECT_TRUE(resource == must(MemoryResource::create(pool)));
  EXPECT_FALSE(resource == must(MemoryResource::create(pool_on("host"))));
  EXPECT_TRUE(fails_with(MemoryResource::create(pool_on("simulated")), ErrorCode::kUnsupported));
}

TEST(MemoryResource, GivesEachRequestItsOptions) {
  const auto pool = pool_on("host");
  MemoryResource resource =
      must(MemoryResource::create(pool, {.alignment = 8192, .tag = Tag("tokens")}));
  const std::pmr::vector<char> first(1, &resource), second(1, &resource);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.data()) % 8192, 0U);
  EXPECT_EQ(must(pool->block_info(first.data())).tag.name(), "tokens");
  void* const wider = resource.allocate(1, kMiB);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(wider) % kMiB, 0U);
  resource.deallocate(wider, 1, kMiB);

  EXPECT_TRUE(fails_with(MemoryResource::create(pool, {.alignment = 3}), ErrorCode::kBadAlignment));
  EXPECT_TRUE(
      fails_with(MemoryResource::create(pool, {.max_bytes = kMiB}), ErrorCode::kInvalidArgument));
  EXPECT_TRUE(
      fails_with(MemoryResource::create(pool, {.address = wider}), ErrorCode::kInvalidArgument));
}

TEST(MemoryResource, NeverGivesTheHostBytesThatItsStreamStillUses) {
  const auto device = must(HostDevice::create());
  const std::shared_ptr<Allocator> pool = must(BfcAllocator::create(device, {.limit = {kPage}}));
  std::optional<Stream> stream = must(Stream::create(device));
  MemoryResource resource =
      must(MemoryResource::create(pool, {.stream = *stream, .allow_host_wait = false}));
  void* block = resource.allocate(kPage);
  const Stall stall(*device, stream->native());
  resource.deallocate(block, kPage);
  EXPECT_THROW((void)resource.allocate(kPage), AllocationError);
  stall.resume();
  must(stream->synchronize());
  block = resource.allocate(kPage);
  stream.reset();
  resource.deallocate(block, kPage);
  EXPECT_EQ(pool->stats().live_blocks, 0U);
  EXPECT_THROW((void)resource.allocate(1), AllocationError);
}

TEST(MemoryResource, IsEqualToOneWhoseBlocksAreAlike) {
  const auto pool = pool_on("host");
  const Stream stream = must(Stream::create(pool->device()));
  const Group group = must(static_cast<BfcAllocator&>(*pool).create_group());
  const MemoryResource plain = must(MemoryResource::create(pool));
  const AllocationOptions unlike[] = {{.alignment = 4096},
                                      {.stream = stream},
                                      {.tag = Tag("t")},
                                      {.group = group},
                                      {.shareable = true}};
  for (const AllocationOptions& options : unlike) {
    const MemoryResource resource = must(MemoryResource::create(pool, options));
    EXPECT_FALSE(resource == plain);
    EXPECT_FALSE(StdAllocator<int>(resource) == StdAllocator<char>(plain));
    EXPECT_TRUE(resource == must(MemoryResource::create(pool, options)));
  }
  EXPECT_TRUE(plain ==
              must(MemoryResource::create(pool, {.alignment = 8, .retry_on_failure = true})));
}

}  // namespace
}  // namespace snugfit::test
