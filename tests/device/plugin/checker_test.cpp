#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "support/child_process.hpp"

namespace snugfit::test {
namespace {

const std::string kRemote = PLUGINS "libremote_plugin.so";

std::string odd(const char* kind) { return PLUGINS + std::string(kind) + ".so"; }

std::string scratch_path() { return testing::TempDir() + "checker" + std::to_string(getpid()); }

/// The checker's exit status, a colon, and its output.
std::string check(const std::string& arguments, const std::string& environment = "") {
  FILE* pipe = popen((environment + " '" CHECKER "' 2>&1 " + arguments).c_str(), "r");
  std::string output;
  for (int next = 0; (next = std::fgetc(pipe)) != EOF;) output += static_cast<char>(next);
  const int status = pclose(pipe);
  return std::to_string(WEXITSTATUS(status)) + ":" + output;
}

testing::AssertionResult says(const std::string& result, char status, const char* text) {
  return testing::AssertionResult(result[0] == status && result.find(text) != result.npos)
         << result;
}

std::string quoted(const std::string& path) { return "'" + path + "'"; }

TEST(Checker, PassesSoundPlugins) {
  EXPECT_TRUE(says(check(quoted(ACME)), '0', " 0 failed"));
  EXPECT_TRUE(says(check("--device 1 " + quoted(kRemote)), '0', "remote:1:pinned"));
  EXPECT_TRUE(says(check(quoted(kRemote)), '0', "passed          a handle's addresses show"));
}

TEST(Checker, SaysWhatFailed) {
  EXPECT_TRUE(says(check(quoted(odd("misaligned"))), '1', "misaligned address"));
  EXPECT_TRUE(says(check(quoted(odd("overlapping"))), '1', "overlap"));
  EXPECT_TRUE(says(check(quoted(odd("crashing"))), '1', "it crashed"));
  std::ofstream(scratch_path()).close();
  EXPECT_TRUE(says(check("--timeout 1 " + quoted(odd("hanging")), "HANG_ONCE=" + scratch_path()),
                   '1', "it hung"));
  EXPECT_TRUE(says(check(quoted(odd("newer_major"))), '2', "upgrade snugfit"));
  EXPECT_TRUE(says(check("--device x a.so"), '2', "whole number"));
  EXPECT_TRUE(says(check(""), '2', "usage"));
}

std::string check_with(const std::string& fault, const std::string& options = "") {
  return check(options + " " + quoted(odd("breakable")), "FAULT=" + fault);
}

// Enough to fill the breakable plug-in, whatever the host's size.
const std::string kFillIt = "--fill-limit 2GiB";

TEST(Checker, VerifiesEveryStatementOfASoundPlugin) {
  const std::string result = check_with("none", kFillIt);
  for (const std::string name :
       {"streams wait for the events of other devices", "the largest allocation can be had",
        "the largest handle can be had", "a device full of handles recovers",
        "an unmapped address no longer reaches the handle"}) {
    EXPECT_TRUE(says(result, '0', ("passed          " + name).c_str()));
  }
  EXPECT_TRUE(says(result, '0', "block alignment 4.00 KiB, largest allocation 16.00 MiB"));
  EXPECT_TRUE(says(check_with("one_page_at_most"), '0', "passed          a fill waits its turn"));
  if (kChildMayStartThreads) {
    EXPECT_TRUE(says(check_with("survives_fork"), '0', "passed          a forked child can use"));
  }
}

TEST(Checker, NamesEachKindOfFault) {
  const std::pair<const char*, const char*> cases[] = {
      {"leaks_handles", "release_handle() leaks: free memory keeps falling"},
      {"leaks_handles_unseen", "release_handle() leaks: the device gave 1.00 GiB"},
      {"leaks_allocations_unseen", "deallocate() leaks: the device gave 1.00 GiB"},
      {"wrong_error_when_full", "with SNUGFIT_OUT_OF_MEMORY"},
      {"counts_nothing", "memory_usage() does not count"},
      {"never_unmaps", "unmap() left the handle's bytes readable"},
      {"fills_jump", "did not run in its stream's order"},
      {"small_fills_jump", "a fill() of 8 B did not run in its stream's order"},
      {"uploads_jump", "a copy() to the device of"},
      {"downloads_jump", "a copy() to the host of"},
      {"inner_copies_jump", "a copy() within the device of"},
      {"shares_pages_with_child", "child's writes or frees change its parent's memory"},
      {"crashes_in_child", "a forked child cannot use memory: it crashed"},
      {"overstates_alignment", "it must be a multiple of 65536"},
      {"overstates_largest_allocation", "is 16.00 MiB, but allocate() refuses"},
      {"overstates_largest_handle", "is 16.00 MiB, but create_handle() refuses"},
      {"second_device_never_waits", "remote:1 does not wait for an event of remote:0"},
  };
  for (const auto& [fault, symptom] : cases) {
    EXPECT_TRUE(says(check_with(fault, kFillIt), '1', symptom)) << fault;
  }
  if (kChildMayStartThreads) {
    EXPECT_TRUE(says(check_with("hangs_in_child", "--timeout 12"), '1',
                     "cannot use a stream that it inherited: it hung for 2 s"));
  }
}

TEST(Checker, TakesNoMoreThanTheFillLimit) {
  const std::string result = check_with("bottomless", "--fill-limit 64MiB");
  EXPECT_TRUE(says(result, '0', "the device was not full after 64.00 MiB"));
  EXPECT_TRUE(says(result, '0', "can be had: it needs more than the --fill-limit of 64.00 MiB"));
  EXPECT_TRUE(says(check_with("bottomless", "--fill-limit 65MiB"), '1', "it crashed"));
  EXPECT_TRUE(says(check("--fill-limit lots a.so"), '2', "--fill-limit: "));
}

TEST(Checker, NeitherFillsNorForksWhenGentle) {
  EXPECT_TRUE(says(check_with("bottomless", "--gentle --fill-limit 1GiB"), '0', " 0 failed"));
  EXPECT_TRUE(says(check_with("crashes_in_child", "--gentle"), '0', " 0 failed"));
}

}  // namespace
}  // namespace snugfit::test
