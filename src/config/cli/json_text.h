#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace isotrain {

/// Parses JSON from a user's file, in which comments may stand. What is nested too deep or has too
/// many values is refused before any of it is built. Throws an InputError with the reason alone.
nlohmann::json parse_json(std::string_view text);

/// `Json::parse`, for the library's two kinds of objects. Its parser is slow to compile, and so is
/// compiled once. Unless it `throws`, a malformed text gives a discarded value.
template <class Json = nlohmann::json>
Json json_of(std::string_view text, bool throws = true);

/// `Json::dump`, which is compiled once for the same reason. It throws at a string that is not
/// UTF-8, and the lenient one writes U+FFFD for such bytes.
template <class Json>
std::string json_text(const Json& value, int indent = -1);
template <class Json>
std::string lenient_json_text(const Json& value, int indent = -1);

bool is_json_object(std::string_view text);

/// JSON and TOML hold only Unicode, so a name in another encoding is written with escapes: caf\xe9.
std::string to_unicode(std::string_view bytes);

/// Releases up to 0.3 stored such a name with its bytes from 0x80 on as the private code points
/// from U+10FE80 on. This gives the bytes back.
std::string upgrade_text(std::string_view text);

/// Text as a JSON string, with its quotes and escapes.
std::string json_string(std::string_view text);

bool is_utf8(std::string_view bytes);

}  // namespace isotrain
