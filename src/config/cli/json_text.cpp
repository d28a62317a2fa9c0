#include "config/cli/json_text.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/text_file.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPrivateStart = "\xF4\x8F";  ///< of U+10F000 to U+10FFFF, in UTF-8
/// The library copies, compares and prints by recursion.
constexpr int kDeepestJson = 64;
/// Enough to name the most classes in both directions.
constexpr int kMostJsonValues = 1 << 22;

class Limits final : public Json::json_sax_t {
 public:
  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool key(string_t& /*name*/) override { return true; }
  bool start_object(size_t /*size*/) override { return nest(1) && count(); }
  bool start_array(size_t /*size*/) override { return nest(1) && count(); }
  bool end_object() override { return nest(-1); }
  bool end_array() override { return nest(-1); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    const std::string_view reason = error.what();  // after "[json.exception.KIND.ID] "
    refuse("{}", excerpt(reason.substr(reason.find(' ') + 1)));
  }

 private:
  bool count() {
    if (++values_ > kMostJsonValues) refuse("it has over {} values", kMostJsonValues);
    return true;
  }

  bool nest(int levels) {
    depth_ += levels;
    if (depth_ > kDeepestJson) refuse("it is nested over {} deep", kDeepestJson);
    return true;
  }

  int values_ = 0;
  int depth_ = 0;
};

}  // namespace

Json parse_json(std::string_view text) {
  Limits limits;
  Json::sax_parse(text, &limits, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

template <class Kind>
Kind json_of(std::string_view text, bool throws) {
  return Kind::parse(text, nullptr, throws);
}
template nlohmann::json json_of(std::string_view, bool);
template nlohmann::ordered_json json_of(std::string_view, bool);

template <class Kind>
std::string json_text(const Kind& value, int indent) {
  return value.dump(indent);
}
template std::string json_text(const nlohmann::json&, int);
template std::string json_text(const nlohmann::ordered_json&, int);

template <class Kind>
std::string lenient_json_text(const Kind& value, int indent) {
  return value.dump(indent, ' ', false, Kind::error_handler_t::replace);
}
template std::string lenient_json_text(const nlohmann::json&, int);
template std::string lenient_json_text(const nlohmann::ordered_json&, int);

bool is_json_object(std::string_view text) {
  try {
    return parse_json(text).is_object() && nlohmann::json::accept(text);  // without comments
  } catch (const InputError&) {
    return false;
  }
}

bool is_utf8(std::string_view bytes) {
  try {
    return !Json(bytes).dump().empty();
  } catch (const Json::type_error&) {
    return false;
  }
}

std::string to_unicode(std::string_view bytes) {
  if (is_utf8(bytes)) return std::string(bytes);
  const std::string quoted = fmt::format("{:?}", bytes);
  return quoted.substr(1, quoted.size() - 2);
}

std::string upgrade_text(std::string_view text) {
  std::string bytes;
  while (!text.empty()) {
    const bool is_byte = text.size() >= 4 && text.starts_with(kPrivateStart) &&
                         (text[2] == '\xBA' || text[2] == '\xBB');
    bytes += is_byte ? static_cast<char>(text[3] | (text[2] == '\xBB' ? 0x40 : 0)) : text[0];
    text.remove_prefix(is_byte ? 4 : 1);
  }
  return bytes;
}

std::string json_string(std::string_view text) { return Json(to_unicode(text)).dump(); }

}  // namespace isotrain
