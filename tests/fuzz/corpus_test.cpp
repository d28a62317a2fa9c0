#include <gtest/gtest.h>

#include "tests/fuzz/targets.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

TEST(FuzzCorpus, IsReadOrRefusedAsItsNamesSay) {
  for (const auto& [name, target] : fuzz_targets()) {
    int read = 0;
    for (const auto& entry :
         std::filesystem::directory_iterator(fixture("../fuzz/corpus/" + name))) {
      const Path& file = entry.path();
      const std::string bytes = read_text(file);
      if (file.filename().string().starts_with("refused-")) {
        EXPECT_THROW(target(bytes), InputError) << file;
      } else {
        EXPECT_NO_THROW(target(bytes)) << file;
        ++read;
      }
    }
    EXPECT_GT(read, 0) << name;
  }
}

}  // namespace
}  // namespace isotrain
