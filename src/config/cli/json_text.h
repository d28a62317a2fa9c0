#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

namespace isotrain {

/// Parses JSON from a user's file, in which comments may stand. What is nested too deep or has too
/// many values is refused before any of it is built. Throws an InputError with the reason alone.
nlohmann::json parse_json(std::string_view text);

bool is_json_object(std::string_view text);

/// JSON and TOML hold only Unicode, and a path may be in another encoding. Where text is not UTF-8,
/// its bytes from 0x80 on become the private code points from U+10FE80 on, and back.
std::string to_unicode(std::string_view bytes);
std::string from_unicode(std::string_view text);

/// In quotes, and escaped.
std::string json_string(std::string_view text);

bool is_utf8(std::string_view bytes);

}  // namespace isotrain
