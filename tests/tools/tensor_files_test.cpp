#include <nlohmann/json.hpp>

#include <cmath>

#include "config/cli/json_text.h"
#include "io/safetensors.h"
#include "tests/harness/binaries.h"

namespace isotrain {

namespace {

class TensorFiles : public Binaries {
 protected:
  struct Tensor {
    TensorInfo info;
    std::vector<float> bits;
  };

  std::string file(const std::string& name, const std::vector<Tensor>& tensors) const {
    std::vector<TensorInfo> infos(tensors.size());
    std::ranges::transform(tensors, infos.begin(), &Tensor::info);
    write_safetensors(folder_ / name, infos, [&](const ByteSink& sink) {
      for (const Tensor& tensor : tensors) sink(std::as_bytes(std::span(tensor.bits)));
    });
    return ' ' + folder_ / name;
  }

  static Tensor row(const char* name, std::vector<float> values, const char* dtype = "F32") {
    return {{name, dtype, {std::ssize(values)}}, std::move(values)};
  }
};

TEST_F(TensorFiles, AreComparedBitForBitOrWithinATolerance) {
  std::vector<float> values(300000, 1);  // more than one piece
  const std::string check =
      "iso-check" + file("a.safetensors", {row("b", {NAN, 0}), row("w", values)});
  EXPECT_TRUE(gives(check + file("same", {row("w", values), row("b", {NAN, 0})}), 0,
                    {"identical, bit for bit, in 2 tensors"}));
  EXPECT_TRUE(gives(check + file("zero", {row("b", {NAN, -0.0F}), row("w", values)}), 1,
                    {"b differs in 1 of 2", "0 against -0"}));
  EXPECT_TRUE(gives(check + file("number", {row("b", {1, 0}), row("w", values)}) + " --rtol 0.9", 1,
                    {"nan against 1"}));
  values.back() = 1.5;
  const std::string other = file("other", {row("b", {NAN, 0}), row("w", values)});
  EXPECT_TRUE(
      gives(check + other, 1,
            {"w differs in 1 of 300000 elements, by 9.1e-04", "element 299999 is 1 against 1.5"}));
  EXPECT_TRUE(gives(check + other + " --rtol 1e-3", 0, {"within --rtol"}));
  EXPECT_EQ(
      json_of(run(check + other + " --rtol 9e-4 --json").output)["runs"][1]["parted"]["tensor"],
      "w");
}

TEST_F(TensorFiles, ReportOtherNamesShapesAndTypes) {
  const std::string first = file(
      "a", {row("gone", {1}), row("shape", {1, 2}), row("type", {0}), row("count", {1}, "I32")});
  const std::string second = file("b", {row("new", {1}),
                                        {{"shape", "F32", {2, 1}}, {1, 2}},
                                        row("type", {0}, "I32"),
                                        row("count", {1.001F}, "I32")});
  EXPECT_TRUE(gives("iso-check --rtol 0.5" + first + second, 1,
                    {"different in 5 of 5", "gone is only in", "new is only in",
                     "shape [2] against [2, 1]", "type F32 against I32", "count differs"}));
  EXPECT_TRUE(gives("iso-check" + first + first, kExitBadInput, {"one file"}));
  EXPECT_TRUE(
      gives("iso-check" + file("none", {}) + file("nothing", {}), kExitBadInput, {"no tensors"}));
  EXPECT_TRUE(gives("iso-check" + first + ' ' + folder_.write("cut.safetensors", "12"),
                    kExitBadInput, {"cut.safetensors is not a whole"}));
}

TEST_F(TensorFiles, MayBeExportsOrCheckpoints) {
  for (const auto& [name, flags] :
       {std::pair("a", ""), {"b", "--pp 2 --virtual"}, {"c", "--lr 0.01"}})
    ASSERT_TRUE(gives(
        "iso-train" + kJob + flags + out(name) + "--export " + folder_ / name + "-export", 0, {}));
  const auto check = [&](const char* first, const char* second) {
    return "iso-check " + folder_ / first + ' ' + folder_ / second;
  };
  EXPECT_TRUE(gives(check("a-export", "b-export"), 0, {"identical"}));
  EXPECT_TRUE(gives(check("a/checkpoint.h5", "b/checkpoint.h5"), 0, {"identical"}));
  EXPECT_TRUE(gives(check("a/checkpoint.h5", "b-export"), 0, {"identical"}));
  EXPECT_TRUE(gives(check("a-export", "c-export"), 1, {"bn1.bias differs"}));
  EXPECT_TRUE(
      gives(check("a/checkpoint.h5", "c/checkpoint.h5") + " --json", 1, {"moment1/fc.weight"}));
  EXPECT_TRUE(gives(check("a/log.h5", "b-export"), kExitBadInput, {"is a log"}));
}

}  // namespace

}  // namespace isotrain
