#pragma once

#include <map>
#include <string>
#include <string_view>

namespace isotrain {

/// Hands any bytes to one of the project's own parsers, and uses all that it returns. An InputError
/// is the parser's refusal. Any other exception is a fault.
using FuzzTarget = void (*)(std::string_view bytes);

/// By the name of their folder in tests/fuzz/corpus.
const std::map<std::string, FuzzTarget>& fuzz_targets();

}  // namespace isotrain
