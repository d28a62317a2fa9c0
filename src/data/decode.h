#pragma once

#include <string_view>

#include "base/files.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

inline constexpr int64_t kMostPixels = 100'000'000;

/// In the order of how surely a file's first bytes tell them.
enum class ImageFormat : uint8_t { Jpeg, Png, WebP, Gif, Bmp, Unknown };

/// Detects a file's format from its first bytes.
ImageFormat format_of_file(const Path& path);

/// Reads an image of any of those formats, whatever its name, as the RGB that Pillow makes of it:
/// without alpha, and the first frame of an animation. Refuses a damaged file by name.
Image read_image(const Path& path, Orientation orientation = Orientation::Ignore);

/// An image within an archive. Without a name, it is the whole file.
struct Member {
  std::string_view name;
  int64_t first_byte = 0, bytes = 0;
};
Image read_image(const Path& path, const Member& member, Orientation orientation,
                 const WantedPart& wanted);

/// The same for a file's content. It and all below throw an InputError with the reason alone.
Image decode_image(std::span<const uint8_t> bytes, Orientation orientation,
                   const WantedPart& wanted = {});

struct Photo {
  Image image;
  std::vector<uint8_t> exif = {};  ///< empty if it has none
};

/// The name and version of the library that this build was made with.
std::string jpeg_decoder();

Photo decode_jpeg(std::span<const uint8_t> bytes, const WantedPart& wanted = {});
Photo decode_png(std::span<const uint8_t> bytes);
Photo decode_webp(std::span<const uint8_t> bytes);
Image decode_gif(std::span<const uint8_t> bytes);
Image decode_bmp(std::span<const uint8_t> bytes);

/// What starts the EXIF data of a JPEG, and may start that of the others.
inline constexpr std::string_view kExifStart{"Exif\0\0", 6};

/// Turned and mirrored as its EXIF data says.
Image upright(Photo photo);

/// Room for RGB, if the size is within the limit.
Image blank_image(int64_t height, int64_t width);

}  // namespace isotrain
