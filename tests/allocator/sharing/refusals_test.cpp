// An export or an import that cannot be made says why, in bounded time, and leaves no hold behind.
#include <future>

#include "allocator/sharing/fixture.hpp"
#include "core/caller.hpp"

namespace snugfit::test {
namespace {

constexpr std::chrono::milliseconds kBrief{50};

TEST_F(CudaSharing, OnlyALiveBlockOfDeviceMemoryCanBeExported) {
  const auto pool = make().top;
  char* const block = static_cast<char*>(must(pool->allocate(kMiB)));
  EXPECT_TRUE(fails_with(export_block(nullptr, block), ErrorCode::kInvalidArgument, "allocator"));
  EXPECT_TRUE(fails_with(export_block(pool, nullptr), ErrorCode::kInvalidArgument, "no bytes"));
  EXPECT_TRUE(fails_with(export_block(pool, must(pool->allocate(0, {.max_bytes = kMiB}))),
                         ErrorCode::kInvalidArgument, "no bytes"));
  EXPECT_TRUE(fails_with(export_block(pool, block + kKiB), ErrorCode::kInteriorPointer));
  const std::string handle = must(export_block(pool, block));

  for (const std::string name : {"host", "cuda:0:pinned"}) {
    const auto other = must(make_allocator(must(parse_config("limit=8MiB,device=" + name)))).top;
    EXPECT_TRUE(fails_with(export_block(other, must(other->allocate(kKiB))),
                           ErrorCode::kUnsupported, name));
    EXPECT_TRUE(
        fails_with(ImportedBlock::open(other->device(), handle), ErrorCode::kUnsupported, name));
  }
}

TEST_F(CudaSharing, NoDamagedHandleOpensAndNoBadOptionPasses) {
  const auto pool = make().top;
  const std::string handle = must(export_block(pool, must(pool->allocate(1000))));
  const auto open = [&](const std::string& text) { return ImportedBlock::open(device(), text); };
  const auto with = [&](std::string_view old, std::string_view given) {
    return std::string(handle).replace(handle.find(old), old.size(), given);
  };
  EXPECT_TRUE(looks_like_a_handle(handle) && !looks_like_a_handle("a handle"));
  EXPECT_LE(handle.size(), kMaxHandleLength);
  for (std::size_t length = 0; length < handle.size(); ++length)
    EXPECT_TRUE(fails_with(open(handle.substr(0, length)), ErrorCode::kMalformedInput)) << length;
  EXPECT_TRUE(fails_with(open(with("-1:", "-2:")), ErrorCode::kMalformedInput, "release"));
  for (const char* size : {":0:", ":-1:", ":1e3:", "::", ":99999999999999999999:"})
    EXPECT_TRUE(fails_with(open(with(":1000:", size)), ErrorCode::kMalformedInput)) << size;
  for (std::size_t at = 0; at < handle.size(); ++at) {
    std::string mistyped = handle;
    mistyped[at] = handle[at] == '1' ? '2' : '1';
    EXPECT_TRUE(fails_with(open(mistyped), ErrorCode::kMalformedInput)) << mistyped;
  }
  EXPECT_TRUE(fails_with(open(handle + handle), ErrorCode::kMalformedInput));

  EXPECT_TRUE(fails_with(ImportedBlock::open(nullptr, handle), ErrorCode::kInvalidArgument));
  const std::string long_note(kMaxNoteLength + 1, 'n');
  for (const ImportOptions& bad : {ImportOptions{.timeout = {}}, ImportOptions{.note = long_note}})
    EXPECT_TRUE(
        fails_with(ImportedBlock::open(device(), handle, bad), ErrorCode::kInvalidArgument));
  must(ImportedBlock::open(device(), handle, {.timeout = std::chrono::milliseconds::max()}));
}

TEST_F(CudaSharing, AHandleDiesWithItsBlockEvenIfANewOneHasTheAddress) {
  auto pool = make().top;
  OtherProcess other;
  void* const block = must(pool->allocate(kMiB));
  const std::string old = must(export_block(pool, block));
  must(pool->deallocate(block));
  ASSERT_EQ(must(pool->allocate(kMiB)), block);
  const std::string imported = must(export_block(pool, block));
  EXPECT_TRUE(fails_with(other.import(old), ErrorCode::kNotFound, "freed"));

  must(other.import(imported));
  must(pool->deallocate(block));
  EXPECT_TRUE(fails_with(other.import(imported), ErrorCode::kNotFound, "freed"));
  other.close();

  const std::string orphan = must(export_block(pool, must(pool->allocate(kMiB))));
  must(pool->trim());
  const std::weak_ptr<Allocator> watched = std::exchange(pool, nullptr);
  ASSERT_TRUE(eventually([&] { return watched.expired(); }));
  EXPECT_TRUE(fails_with(other.import(orphan), ErrorCode::kNotFound, "freed"));
}

TEST_F(CudaSharing, ADeadExportersHandleSaysSoAndItsMappedBlocksStayUsable) {
  OtherProcess other;
  other.open_pool();
  const std::string handle = other.export_new(5 * kMiB);
  ImportedBlock block = must(ImportedBlock::open(device(), handle));
  other.crash();
  const std::string process = "process " + std::to_string(other.pid());
  EXPECT_TRUE(fails_with(ImportedBlock::open(device(), handle), ErrorCode::kNotFound, "has ended"));
  EXPECT_TRUE(sees(block.address(), block.bytes(), 1));
  must(block.close());
  must(block.close());
  EXPECT_TRUE(block.address() == nullptr && block.bytes() == 0);
  EXPECT_TRUE(fails_with(ImportedBlock::open(device(), handle), ErrorCode::kNotFound, process));
}

TEST_F(CudaSharing, AStoppedExporterTimesOutAndItsLateAnswerConfusesNoLaterImport) {
  OtherProcess other;
  other.open_pool();
  const std::string small = other.export_new(kKiB);
  const std::string large = other.export_new(8 * kMiB);
  const auto times_out = [&] {
    other.stop();
    const auto opened = ImportedBlock::open(device(), large, {.timeout = kBrief});
    other.resume();
    return fails_with(opened, ErrorCode::kIoError, "does not answer");
  };
  EXPECT_TRUE(times_out());
  const ImportedBlock keeps_the_link = must(ImportedBlock::open(device(), small));
  EXPECT_TRUE(times_out());
  const ImportedBlock later = must(ImportedBlock::open(device(), small));
  write(keeps_the_link.address(), kKiB, 2);
  EXPECT_TRUE(sees(later.address(), later.bytes(), 2));
  other.free();
  EXPECT_LT(other.held_after_a_trim(), 8 * kMiB);
}

/// Says when its thread first waits.
class WaitingCaller final : public detail::Caller {
 public:
  explicit WaitingCaller(std::promise<void>& waits) : waits_(&waits) {}

  bool prepare_to_wait() noexcept override {
    if (waits_ != nullptr) std::exchange(waits_, nullptr)->set_value();
    return false;
  }

 private:
  std::promise<void>* waits_;
};

TEST_F(CudaSharing, AnImportKeepsItsOwnTimeoutBehindAnotherWhichEndsWithTheExporter) {
  OtherProcess other;
  other.open_pool();
  const std::string handle = other.export_new(kKiB);
  const std::shared_ptr<Device> gpu = device();
  other.stop();
  std::promise<void> waits;
  auto patient = std::async(std::launch::async, [&] {
    const WaitingCaller caller(waits);
    return ImportedBlock::open(gpu, handle, {.timeout = std::chrono::hours(1)});
  });
  waits.get_future().wait();
  EXPECT_TRUE(
      fails_with(ImportedBlock::open(gpu, handle, {.timeout = kBrief}), ErrorCode::kIoError));
  other.crash();
  EXPECT_TRUE(fails_with(patient.get(), ErrorCode::kNotFound, "has ended"));
}

TEST_F(CudaSharing, MoreClosesThanAStoppedExportersSocketHoldsAllArriveInTheEnd) {
  OtherProcess other;
  other.open_pool();
  const std::string small = other.export_new(kKiB);
  const std::string large = other.export_new(2 * kMiB);
  const ImportedBlock keeps_the_link = must(ImportedBlock::open(device(), small));
  const std::size_t held = other.held_after_a_trim();
  std::vector<ImportedBlock> imports;
  while (imports.size() < 600)
    imports.push_back(must(ImportedBlock::open(device(), large, {.timeout = 20 * kBrief})));
  other.free();
  other.stop();
  imports.clear();
  other.resume();
  must(ImportedBlock::open(device(), small));
  EXPECT_EQ(other.held_after_a_trim(), held - 2 * kMiB);
}

}  // namespace
}  // namespace snugfit::test
