#include "data/decode.h"

#include <fstream>

#include "base/errors.h"

namespace isotrain {

namespace {

constexpr size_t kTellingBytes = 12;

/// A raw PNG of 16-bit RGBA at the limit of pixels.
constexpr std::uintmax_t kLargestImageBytes = 9 * kMostPixels;

ImageFormat format_of(std::string_view start) {
  if (start.starts_with("\xFF\xD8\xFF")) return ImageFormat::Jpeg;
  if (start.starts_with("\x89PNG")) return ImageFormat::Png;
  if (start.starts_with("RIFF") && start.size() >= kTellingBytes && start.substr(8, 4) == "WEBP")
    return ImageFormat::WebP;
  if (start.starts_with("GIF87a") || start.starts_with("GIF89a")) return ImageFormat::Gif;
  return start.starts_with("BM") ? ImageFormat::Bmp : ImageFormat::Unknown;
}

Photo decode_any(std::span<const uint8_t> bytes, const WantedPart& wanted) {
  switch (format_of({reinterpret_cast<const char*>(bytes.data()), bytes.size()})) {
    case ImageFormat::Jpeg:
      return decode_jpeg(bytes, wanted);
    case ImageFormat::Png:
      return decode_png(bytes);
    case ImageFormat::WebP:
      return decode_webp(bytes);
    case ImageFormat::Gif:
      return {decode_gif(bytes)};
    case ImageFormat::Bmp:
      return {decode_bmp(bytes)};
    default:
      refuse("it is {}", bytes.empty() ? "empty" : "no JPEG, PNG, WebP, GIF or BMP");
  }
}

}  // namespace

ImageFormat format_of_file(const Path& path) {
  std::string start(kTellingBytes, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return format_of(start);
}

Image blank_image(int64_t height, int64_t width) {
  if (height < 1 || width < 1) refuse("it has no pixels");
  if (height > kMostPixels / width)
    refuse("it has {}x{} pixels, and the limit is 100 megapixels", width, height);
  return {{1, height, width, 3, DType::U8}, std::vector<uint8_t>(height * width * 3)};
}

Image decode_image(std::span<const uint8_t> bytes, Orientation orientation,
                   const WantedPart& wanted) {
  Photo photo = decode_any(bytes, orientation == Orientation::Apply ? WantedPart() : wanted);
  if (orientation == Orientation::Apply) return upright(std::move(photo));
  return std::move(photo.image);
}

Image read_image(const Path& path, Orientation orientation) {
  return read_image(path, {}, orientation, {});
}

Image read_image(const Path& path, const Member& member, Orientation orientation,
                 const WantedPart& wanted) {
  require_readable(path);
  try {
    const std::uintmax_t length =
        member.name.empty() ? std::filesystem::file_size(path) : member.bytes;
    if (length > kLargestImageBytes) refuse("it is larger than 100 megapixels can be");
    std::vector<uint8_t> bytes(length);
    auto* const text = reinterpret_cast<char*>(bytes.data());
    if (!std::ifstream(path, std::ios::binary)
             .seekg(member.first_byte)
             .read(text, std::ssize(bytes)))
      refuse("it cannot be read");
    return decode_image(bytes, orientation, wanted);
  } catch (const InputError& error) {
    refuse(
        "{} is not a usable image: {}; replace it with a sound one",
        member.name.empty() ? path.string() : fmt::format("{} in {}", member.name, path.string()),
        error.what());
  }
}

}  // namespace isotrain
