// The shadow model on blocks and snapshots that are written out here, right and wrong.
#include "support/random_programs/shadow_model.hpp"

#include <functional>

#include "support/devices.hpp"

namespace snugfit::test {
namespace {

testing::AssertionResult objects(const std::function<void()>& step, std::string_view reason) {
  try {
    step();
  } catch (const std::runtime_error& found) {
    const std::string_view message = found.what();
    return testing::AssertionResult(message.find(reason) != message.npos) << message;
  }
  return testing::AssertionFailure() << "the model accepted it";
}

/// Pages 0 to 2 are three handles at home. Pages 4 to 6 show the third, the first and the first.
class ShadowModelOfAliases : public testing::Test {
 protected:
  ShadowModelOfAliases() {
    must(device->map(page(0), handles));
    must(device->map(page(4), std::vector{handles[2], handles[0], handles[0]}));
  }

  void* page(std::size_t index) const { return advanced(start, index * kPage); }

  void allocate(void* address, std::size_t bytes) {
    const BlockInfo block{
        .address = address, .granted_bytes = bytes, .requested_bytes = bytes, .id = ++last_id};
    model.allocated(block, bytes, {});
  }

  /// Allocates the one block, across two aliases, and gives the true snapshot.
  Snapshot with_a_block_in_the_view() {
    void* const address = advanced(page(4), kPage / 2);
    allocate(address, kPage);
    Snapshot snapshot;
    snapshot.stats = {.allocation_count = 1,
                      .live_blocks = 1,
                      .live_bytes = kPage,
                      .peak_live_bytes = kPage,
                      .held_bytes = 3 * kPage,
                      .peak_held_bytes = 3 * kPage,
                      .largest_allocation = kPage,
                      .limit_bytes = 3 * kPage};
    snapshot.blocks = {{advanced(page(0), kPage / 2), 2 * kPage, BlockState::kFree},
                       {address, kPage, BlockState::kLive, {}, kPage, last_id}};
    snapshot.holders = {{.bytes = kPage}};
    for (std::size_t index = 0; index < handles.size(); ++index) {
      snapshot.regions.push_back({page(index), kPage, {}, handles[index].value});
    }
    snapshot.aliases = {
        {page(4), kPage, page(2)}, {page(5), kPage, page(0)}, {page(6), kPage, page(0)}};
    return snapshot;
  }

  const std::shared_ptr<Device> device = must(SimulatedDevice::create());
  ShadowModel model{*device};
  void* const start = must(device->reserve(8 * kPage));
  const std::vector<PhysicalHandle> handles{must(device->create_handle(kPage)),
                                            must(device->create_handle(kPage)),
                                            must(device->create_handle(kPage))};
  std::uint64_t last_id = 0;
};

TEST_F(ShadowModelOfAliases, BlocksMayShareAHandleButNoByte) {
  allocate(page(0), 512);
  allocate(advanced(page(5), 512), 512);
  model.freed(page(0));
  allocate(page(6), 512);
  EXPECT_TRUE(objects([&] { allocate(advanced(page(0), 768), 256); }, "second address"));
}

TEST_F(ShadowModelOfAliases, ABlockMayNotHoldTheSameBytesTwice) {
  allocate(advanced(page(5), 256), kPage);
  model.freed(advanced(page(5), 256));
  EXPECT_TRUE(objects([&] { allocate(page(5), kPage + 256); }, "second address"));
}

TEST_F(ShadowModelOfAliases, AGraphKeepsItsBytesAtEveryAddress) {
  allocate(page(4), 512);
  model.keep_for_graph(1, page(4));
  model.freed(page(4));
  allocate(advanced(page(2), 512), 256);
  EXPECT_TRUE(objects([&] { allocate(page(2), 256); }, "living graph's memory"));
}

TEST_F(ShadowModelOfAliases, ABlockInAViewPinsTheRegionsAtHome) {
  const Snapshot snapshot = with_a_block_in_the_view();
  model.audit(snapshot);
  EXPECT_EQ(model.pinned_bytes(snapshot), 2 * kPage);
}

TEST_F(ShadowModelOfAliases, FindsEachFalsehoodInASnapshot) {
  const Snapshot truth = with_a_block_in_the_view();
  const std::pair<const char*, std::function<void(Snapshot&)>> falsehoods[] = {
      {"some bytes twice", [](Snapshot& told) { told.blocks[0].granted_bytes += 256; }},
      {"wrong handle", [](Snapshot& told) { told.regions[1].handle.reset(); }},
      {"misses an alias", [](Snapshot& told) { told.aliases.pop_back(); }},
      {"wrong home", [&](Snapshot& told) { told.aliases[0].home = page(1); }},
      {"size of the snapshot's aliases",
       [&](Snapshot& told) {
         told.aliases.push_back({page(7), kPage, page(3)});
       }},
      {"same memory",
       [&](Snapshot& told) {
         told.regions.push_back({page(6), kPage, {}, handles[0].value});
       }},
  };
  for (const auto& [reason, plant] : falsehoods) {
    Snapshot told = truth;
    plant(told);
    EXPECT_TRUE(objects([&] { model.audit(told); }, reason)) << reason;
  }
}

TEST_F(ShadowModelOfAliases, TheAliasesUnderALiveBlockMustStay) {
  Snapshot snapshot = with_a_block_in_the_view();
  snapshot.blocks.erase(snapshot.blocks.begin());
  must(device->unmap(page(4), handles[2]));
  snapshot.aliases.erase(snapshot.aliases.begin());
  EXPECT_TRUE(objects([&] { model.audit(snapshot); }, "not wholly backed"));
  must(device->map(page(4), {&handles[1], 1}));
  snapshot.aliases.insert(snapshot.aliases.begin(), {page(4), kPage, page(1)});
  EXPECT_TRUE(objects([&] { model.audit(snapshot); }, "was replaced"));
}

}  // namespace
}  // namespace snugfit::test
