#include <cstdint>
#include <cstdlib>

#include "isotrain/error.h"
#include "tests/fuzz/targets.h"

/// What libFuzzer calls. ISOTRAIN_FUZZ names the target, so that one binary serves all.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  static const char* const kName = std::getenv("ISOTRAIN_FUZZ");
  static const isotrain::FuzzTarget kTarget =
      isotrain::fuzz_targets().at(kName != nullptr ? kName : "");
  try {
    kTarget({reinterpret_cast<const char*>(data), size});
  } catch (const isotrain::InputError&) {
    return 0;  // a refusal is a right answer
  }
  return 0;
}
