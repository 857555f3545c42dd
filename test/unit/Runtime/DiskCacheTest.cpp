#include "mla/Runtime/DiskCache.h"
#include "Runtime/CompilerLibrary.h"
#include "Support.h"

#include <csignal>
#include <fstream>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace mla::test {
namespace {

constexpr size_t codeBytes = 10'000;

class Cache : public testing::Test {
protected:
  /// Whether the kernel had to be compiled. Either way it must be the right one.
  bool compiles(int heads = 16, const std::string &compiler = "one") {
    bool compiled = false;
    KernelSpec spec{.heads = heads};
    std::string code(codeBytes, static_cast<char>(heads));
    Kernel kernel = DiskCache(folder, limit).get(spec, compiler, [&] {
      compiled = true;
      usleep(compileMicroseconds);
      return dummyKernel(spec, code);
    });
    EXPECT_TRUE(kernel.object == code);
    return compiled;
  }

  std::vector<fs::path> filesEndingIn(const char *extension) const {
    std::vector<fs::path> files;
    for (const auto &entry : fs::directory_iterator(folder))
      if (entry.path().extension() == extension)
        files.push_back(entry.path());
    return files;
  }

  /// The child exits with 1 if it compiled, 0 if it did not, and 2 if it saw a failure.
  pid_t spawn(const std::function<void()> &prepare = [] {}) {
    pid_t child = fork();
    if (child == 0) {
      prepare();
      bool compiled = compiles();
      _exit(HasFailure() ? 2 : compiled);
    }
    return child;
  }

  /// An exit code, or the negative of a signal.
  static int outcomeOf(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

  /// A write beyond half an entry then fails, and raises SIGXFSZ.
  static void limitFileSize() {
    rlimit half{codeBytes / 2, codeBytes / 2};
    setrlimit(RLIMIT_FSIZE, &half);
  }

  TemporaryFolder temporary;
  std::string folder = temporary / "a/b/cache";
  uint64_t limit = 1 << 20;
  int compileMicroseconds = 0;
};

TEST_F(Cache, TheKeyIsTheSpecAndTheCompiler) {
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  EXPECT_TRUE(compiles(8));
  EXPECT_TRUE(compiles(16, "another"));
  EXPECT_FALSE(compiles());
}

TEST_F(Cache, TheKeyOfAnNvidiaKernelHasThePtxasThatWouldAssembleIt) {
  std::string library = temporary / "compiler.so", ptxas = temporary / "bin/ptxas";
  replaceFile(library, "never loaded");
  fs::create_directory(temporary / "bin");
  ScopedVariable compiler("MLAC_COMPILER_LIBRARY", library), unnamed("MLAC_PTXAS", std::nullopt);
  ScopedVariable noPath("PATH", temporary / "none"), noHome("CUDA_HOME", temporary / "none");
  auto compilesFor = [&](const char *target) {
    return compiles(16, CompilerLibrary::find().value().identity(target));
  };
  EXPECT_TRUE(compilesFor("gfx950"));
  compilesFor("sm_90a");

  replaceFile(ptxas, "one release", 0700);
  EXPECT_FALSE(compilesFor("sm_90a"));
  {
    ScopedVariable home("CUDA_HOME", temporary.path);
    EXPECT_TRUE(compilesFor("sm_90a"));
  }
  ScopedVariable path("PATH", temporary / "none::" + temporary / "bin");
  EXPECT_FALSE(compilesFor("sm_90a"));
  replaceFile(ptxas, "another release", 0700);
  EXPECT_TRUE(compilesFor("sm_90a"));
  EXPECT_FALSE(compilesFor("gfx950"));

  replaceFile(ptxas, "yet another release", 0700);
  ScopedVariable off("MLAC_PTXAS", "");
  EXPECT_FALSE(compilesFor("sm_90a"));
  ScopedVariable named("MLAC_PTXAS", ptxas);
  EXPECT_TRUE(compilesFor("sm_90a"));
}

TEST_F(Cache, ADamagedEntryIsRebuilt) {
  compiles();
  fs::path entry = filesEndingIn(".kernel").at(0);
  std::string whole = readFile(entry, 1 << 20), altered = whole;
  altered[whole.size() - 9] ^= 1;
  for (const std::string &bytes :
       {whole.substr(0, 5000), std::string(), altered, writeBundle({dummyKernel({.heads = 3})})}) {
    replaceFile(entry, bytes, 0600);
    EXPECT_TRUE(compiles());
    EXPECT_FALSE(compiles());
  }
}

TEST_F(Cache, AKillInMidWriteLeavesNoEntryAndNoLock) {
  EXPECT_EQ(outcomeOf(spawn([] {
              limitFileSize();
              signal(SIGXFSZ, [](int) { raise(SIGKILL); });
            })),
            -SIGKILL);
  EXPECT_TRUE(filesEndingIn(".kernel").empty());
  fs::path partial = filesEndingIn(".tmp").at(0);
  fs::last_write_time(partial, fs::last_write_time(partial) - std::chrono::hours(2));
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  EXPECT_FALSE(fs::exists(partial));
}

TEST_F(Cache, AFullDiskCostsOnlyTime) {
  EXPECT_EQ(outcomeOf(spawn([] {
              limitFileSize();
              signal(SIGXFSZ, SIG_IGN);
            })),
            1);
  EXPECT_TRUE(filesEndingIn(".kernel").empty() && filesEndingIn(".tmp").empty());
}

TEST_F(Cache, AReadOnlyFolderStillServesItsEntries) {
  // Permissions do not bind root, so then the children become another user, who owns the folder.
  constexpr uid_t nobody = 65534;
  bool isRoot = geteuid() == 0;
  if (isRoot && chown(temporary.path.c_str(), nobody, nobody) != 0)
    GTEST_SKIP() << "this is root, with no other user to become";
  auto asOwner = [&] { ASSERT_TRUE(!isRoot || setuid(nobody) == 0); };
  EXPECT_EQ(outcomeOf(spawn(asOwner)), 1);
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::remove);
  EXPECT_EQ(outcomeOf(spawn([&] {
              asOwner();
              EXPECT_TRUE(compiles(8) && compiles(8));
            })),
            0);
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::add);
}

TEST_F(Cache, AFolderThatCannotBeMadeIsDoneWithout) {
  replaceFile(temporary / "a", "a file");
  EXPECT_TRUE(compiles());
  EXPECT_TRUE(compiles());
}

TEST_F(Cache, OfSixteenProcessesOneCompiles) {
  compileMicroseconds = 200'000;
  std::vector<pid_t> children;
  for (int i = 0; i < 16; ++i)
    children.push_back(spawn());
  std::vector<int> outcomes;
  for (pid_t child : children)
    outcomes.push_back(outcomeOf(child));
  EXPECT_EQ(std::ranges::count(outcomes, 1), 1);
  EXPECT_EQ(std::ranges::count(outcomes, 0), 15);
}

TEST_F(Cache, AProcessThatIsStoppedWhileItCompilesBlocksNobodyForLong) {
  DiskCache cache(folder, limit, std::chrono::milliseconds(50));
  auto get = [&](const std::function<void()> &meanwhile) {
    cache.get({}, "one", [&] {
      meanwhile();
      return dummyKernel({});
    });
  };
  pid_t stopped = spawn([&] { get([] { raise(SIGSTOP); }); });
  ASSERT_EQ(waitpid(stopped, nullptr, WUNTRACED), stopped);
  EXPECT_EQ(outcomeOf(spawn([&] {
              alarm(30);
              get([] {});
              _exit(0);
            })),
            0);
  EXPECT_TRUE(cache.find({}, "one"));
  kill(stopped, SIGKILL);
  EXPECT_EQ(outcomeOf(stopped), -SIGKILL);
}

TEST_F(Cache, CodeThatOthersCouldHaveWrittenIsNotUsed) {
  compiles();
  fs::path entry = filesEndingIn(".kernel").at(0);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  EXPECT_TRUE(compiles());
  EXPECT_FALSE(compiles());
  fs::permissions(folder, fs::perms::group_write, fs::perm_options::add);
  EXPECT_TRUE(compiles());
}

TEST_F(Cache, AboveItsLimitTheEntryUsedLongestAgoGoes) {
  limit = 2.5 * codeBytes;
  compiles(1);
  compiles(2);
  replaceFile(folder + "/notes.kernel", std::string(limit, ' '));
  for (const fs::path &entry : filesEndingIn(".kernel"))
    fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::minutes(1));
  EXPECT_FALSE(compiles(1));
  EXPECT_TRUE(compiles(3));
  EXPECT_FALSE(compiles(1));
  EXPECT_TRUE(compiles(2));
  EXPECT_TRUE(fs::exists(folder + "/notes.kernel")) << "a file that is not the cache's own went";
}

TEST_F(Cache, TheEnvironmentChoosesItsFolderAndLimit) {
  auto fill = [] { DiskCache::fromEnvironment().get({}, "", [] { return dummyKernel({}); }); };
  ScopedVariable own("MLAC_CACHE_DIR", std::nullopt), base("XDG_CACHE_HOME", temporary.path);
  ScopedVariable off("MLAC_CACHE_MB", "0");
  fill();
  EXPECT_FALSE(fs::exists(temporary / "mlac"));
  ScopedVariable on("MLAC_CACHE_MB", "5");
  fill();
  EXPECT_TRUE(fs::exists(temporary / "mlac"));
  ScopedVariable elsewhere("MLAC_CACHE_DIR", temporary / "x/y/");
  fill();
  EXPECT_TRUE(fs::exists(temporary / "x/y/lock"));
  ScopedVariable bad("MLAC_CACHE_MB", "1GB");
  EXPECT_REFUSED(fill(), "MLAC_CACHE_MB is '1GB'");
}

} // namespace
} // namespace mla::test
