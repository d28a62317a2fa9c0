#include <libexif/exif-data.h>

#include <algorithm>

#include "data/decode.h"

namespace isotrain {
namespace {

/// EXIF's number from 1 to 8, or anything else.
int orientation_in(std::vector<uint8_t> exif) {
  if (exif.size() <= kExifStart.size()) return 1;
  if (exif[0] != kExifStart[0]) exif.insert(exif.begin(), kExifStart.begin(), kExifStart.end());
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(exif.data(), exif.size()), exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

}  // namespace

Image upright(Photo photo) {
  const int orientation = orientation_in(std::move(photo.exif));
  if (orientation < 2 || orientation > 8) return std::move(photo.image);
  const Shape& stored = photo.image.shape;
  const bool transposed = orientation >= 5;
  const bool from_below =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  Image result = transposed ? blank_image(stored.w, stored.h) : blank_image(stored.h, stored.w);
  for (int64_t y = 0; y < stored.h; ++y) {
    const int64_t row = from_below ? stored.h - 1 - y : y;
    for (int64_t x = 0; x < stored.w; ++x) {
      const int64_t column = from_right ? stored.w - 1 - x : x;
      std::copy_n(&photo.image.pixels[3 * (row * stored.w + column)], 3,
                  &result.pixels[3 * (transposed ? x * stored.h + y : y * stored.w + x)]);
    }
  }
  return result;
}

}  // namespace isotrain
