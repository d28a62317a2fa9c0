#include "dataset/decode.h"

#include <array>
#include <fstream>

#include "support/errors.h"

namespace isotrain {

namespace {

constexpr std::string_view kJpegStart = "\xFF\xD8\xFF";
constexpr std::string_view kPngStart = "\x89PNG";

/// A raw PNG of 16-bit RGBA at the limit of pixels.
constexpr std::uintmax_t kLargestFileBytes = 9 * kMostPixels;

}  // namespace

bool looks_like_image(const Path& path) {
  std::string start(kPngStart.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.starts_with(kJpegStart) || start == kPngStart;
}

Image blank_image(int64_t height, int64_t width) {
  if (height * width > kMostPixels)
    refuse("it has {}x{} pixels, and the limit is 100 megapixels", width, height);
  return {{1, height, width, 3, DType::U8}, std::vector<uint8_t>(height * width * 3)};
}

Image read_image(const Path& path) {
  require_readable(path);
  try {
    const std::uintmax_t length = std::filesystem::file_size(path);
    if (length > kLargestFileBytes) refuse("it is larger than 100 megapixels can be");
    std::vector<uint8_t> bytes(length);
    auto* const text = reinterpret_cast<char*>(bytes.data());
    if (!std::ifstream(path, std::ios::binary).read(text, std::ssize(bytes)))
      refuse("it cannot be read");
    const std::string_view content(text, length);
    if (content.starts_with(kJpegStart)) return decode_jpeg(bytes);
    if (content.starts_with(kPngStart)) return decode_png(bytes);
    refuse("it is {}", content.empty() ? "empty" : "neither a JPEG nor a PNG");
  } catch (const InputError& error) {
    refuse(
        "{} is not a usable image: {}; replace it with a sound one, and add --repaired to go on "
        "from a checkpoint",
        path.string(), error.what());
  }
}

}  // namespace isotrain
