#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "config/cli/json_text.h"
#include "config/resizing.h"

namespace isotrain {

/// One of the JSON files of a model's folder. A key that is absent or null has the default that its
/// reader gives, unless the file has it misspelled. Every refusal names the file and the key.
class JsonSettings {
 public:
  using Json = nlohmann::json;

  explicit JsonSettings(const Path& path);
  /// Reads an object that is in memory, which messages call `source`.
  JsonSettings(std::string source, Json object);

  /// The whole file. The words and counts that were read are spelled as transformers needs them.
  std::string text() const { return json_text(json_); }

  const std::string& path() const { return path_; }

  Json find(const char* key, const Json& usual = {}) const;
  /// An object within this one.
  JsonSettings part(const char* key) const;

  /// A text value in lower case, without spaces around it. Empty if the value is not text.
  std::string word(const char* key, const std::string& usual = "");
  /// The same, for one of `choices`, of which the first is the default.
  std::string choice(const char* key, const std::vector<std::string>& choices);
  /// Text as it stands. Without a `usual`, it must be there.
  std::string name(const char* key, const Json& usual = {}) const;
  std::vector<std::string> names(const char* key, const std::vector<std::string>& usual) const;
  bool flag(const char* key, bool usual) const;

  // Whole numbers from 1 to `most`.
  int integer(const char* key, int usual, int most);
  std::vector<int> integers(const char* key, const std::vector<int>& usual, int most);
  /// These have no default.
  int integer(const char* key, int most);
  std::vector<int> integers(const char* key, int most);
  /// These start from 0, which is the default too.
  int natural(const char* key, int most) const;
  std::vector<int> naturals(const char* key, int most) const;
  /// Given as one number, a pair or an object.
  std::optional<Sides> sides(const char* key);
  /// The same, of a square.
  std::optional<int> side(const char* key);

  /// One number, or a list of them.
  std::vector<double> reals(const char* key, const Json& usual, bool positive) const;
  double real(const char* key, const Json& usual) const;
  double positive(const char* key, double usual) const;

  /// The names of classes, from a list or from an object with the keys 0, 1, and so on. Empty for
  /// anything else, and for transformers' placeholders.
  std::vector<std::string> labels(const char* key) const;

  /// A crop_pct.
  double crop_share() const;

  void require(const char* key, const Json& only) const;
  /// Refuses any other key, as isotrain's own formats do.
  void require_known(const std::vector<std::string>& keys) const;
  [[noreturn]] void reject(const char* key, std::string_view expected) const;

 private:
  int count(const char* key, Json& value, int most) const;

  std::string path_;
  Json json_;
};

}  // namespace isotrain
