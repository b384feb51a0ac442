#include "trace/file/draft.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstddef>
#include <iterator>

#include "support/child_process.hpp"
#include "trace/file/replace_file.hpp"
#include "trace/trace_support.hpp"

namespace snugfit::test {
namespace {

namespace fs = std::filesystem;
using detail::Descriptor;
using detail::replace_file;

/// From now on this process's file systems answer O_TMPFILE as NFS does.
bool lack_nameless_files() {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program{std::size(steps), steps};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0 &&
         open(".", O_TMPFILE | O_RDWR, 0600) < 0 && errno == EOPNOTSUPP;
}

/// The parameter says whether the file system has O_TMPFILE.
class Drafts : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!GetParam() && !holds_in_child(lack_nameless_files)) GTEST_SKIP() << "no seccomp here";
    std::ofstream(folder_ / "old.csv") << "old";
  }

  static bool succeeds_in_child(const std::function<Status()>& body) {
    return holds_in_child([&] { return (GetParam() || lack_nameless_files()) && body(); });
  }

  const ScratchFolder folder_;
};

TEST_P(Drafts, AKilledWriterLeavesNothing) {
  for (const char* name : {"old.csv", "new.csv"}) {
    EXPECT_FALSE(succeeds_in_child([&] {
      return replace_file(folder_ / name, [](Descriptor& file) {
        Status written = file.write("half");
        std::raise(SIGKILL);
        return written;
      });
    }));
    EXPECT_EQ(contents_of(folder_ / "old.csv"), "old");
    EXPECT_EQ(folder_.file_count(), 1);
  }
}

TEST_P(Drafts, AFileKeepsItsModeAndANewOneFollowsTheUmask) {
  fs::permissions(folder_ / "old.csv", fs::perms{0606});
  const std::string text(3 * kMiB + 1, 'x');
  for (const auto& [name, mode] : {std::pair("old.csv", 0606), std::pair("new.csv", 0640)}) {
    const std::string path = folder_ / name;
    EXPECT_TRUE(succeeds_in_child([&] {
      umask(027);
      return replace_file(path, [&](Descriptor& file) { return file.write(text); });
    }));
    EXPECT_TRUE(contents_of(path) == text);
    EXPECT_EQ(fs::status(path).permissions(), static_cast<fs::perms>(mode));
  }
  EXPECT_EQ(folder_.file_count(), 2);
}

TEST_P(Drafts, OneThatCannotTakeItsPlaceLeavesNothing) {
  EXPECT_FALSE(succeeds_in_child([&] {
    detail::Draft draft = must(detail::Draft::of(folder_ / "new.csv"));
    fs::create_directory(folder_ / "new.csv");
    return draft.publish();
  }));
  EXPECT_TRUE(fs::is_directory(folder_ / "new.csv"));
  EXPECT_EQ(folder_.file_count(), 2);
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutTmpfile, Drafts, testing::Bool());

}  // namespace
}  // namespace snugfit::test
