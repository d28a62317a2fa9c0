#include <algorithm>
#include <array>

#include "base/errors.h"
#include "data/decode.h"

// Debian and conda-forge have no light library for this format in common.

namespace isotrain {
namespace {

constexpr int64_t kFileHeaderBytes = 14;
constexpr int64_t kOs2HeaderBytes = 12;
constexpr int64_t kWindowsHeaderBytes = 40;

constexpr int kPlain = 0;
constexpr int kRunsOfBytes = 1;
constexpr int kRunsOfNibbles = 2;
constexpr int kMasks = 3;

class BmpDecoder {
 public:
  explicit BmpDecoder(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  Image decode() {
    const int64_t header = number(kFileHeaderBytes, 4);
    const bool os2 = header == kOs2HeaderBytes;
    if (!os2 && header < kWindowsHeaderBytes) refuse("it is a BMP with an unknown header");
    const int64_t height = os2 ? int64_t{number(20, 2)} : static_cast<int32_t>(number(22, 4));
    bottom_up_ = height > 0;
    bits_ = number(os2 ? 24 : 28, 2);
    const int64_t packing = os2 ? 0 : number(30, 4);
    const bool plain = packing == kPlain && (bits_ == 1 || bits_ == 4 || bits_ == 8 || bits_ == 24);
    const bool masked = (packing == kPlain || packing == kMasks) && (bits_ == 16 || bits_ == 32);
    const bool runs =
        (packing == kRunsOfBytes && bits_ == 8) || (packing == kRunsOfNibbles && bits_ == 4);
    if (!plain && !masked && !runs)
      refuse("it is a BMP of {} bits and compression {}, which is not supported", bits_, packing);

    palette_ = kFileHeaderBytes + header;
    colour_bytes_ = os2 ? 3 : 4;
    colours_ = os2 || number(46, 4) == 0 ? int64_t{1} << bits_ : number(46, 4);
    if (bits_ == 16) masks_ = {0x7C00, 0x03E0, 0x001F};
    if (packing == kMasks) masks_ = {number(54, 4), number(58, 4), number(62, 4)};
    image_ = blank_image(std::abs(height), number(18, os2 ? 2 : 4));
    if (runs) read_runs(number(10, 4));
    if (!runs) read_rows(number(10, 4));
    return std::move(image_);
  }

 private:
  /// Least significant byte first.
  uint32_t number(int64_t at, int64_t length) const {
    if (at + length > std::ssize(bytes_)) refuse("it ends early");
    uint32_t value = 0;
    for (int64_t i = length - 1; i >= 0; --i) value = value << 8U | bytes_[at + i];
    return value;
  }

  /// Of the pixels that start at a byte.
  uint32_t pixel(int64_t start, int64_t index) const {
    const uint32_t value = number(start + index * bits_ / 8, ceil_div(bits_, 8));
    return bits_ >= 8 ? value : value >> (8 - bits_ - index * bits_ % 8) & ((1U << bits_) - 1);
  }

  void paint(int64_t row, int64_t column, uint32_t value) {
    const Shape& shape = image_.shape;
    if (row >= shape.h || column >= shape.w) return;
    if (bits_ <= 8) value = value < colours_ ? number(palette_ + value * colour_bytes_, 3) : 0;
    uint8_t* rgb = &image_.pixels[3 * ((bottom_up_ ? shape.h - 1 - row : row) * shape.w + column)];
    for (const uint32_t mask : masks_)
      *rgb++ = static_cast<uint8_t>(mask == 0 ? 0 : uint64_t{value & mask} * 255 / mask);
  }

  void read_rows(int64_t start) {
    const int64_t stride = ceil_div(image_.shape.w * bits_, 32) * 4;
    for (int64_t row = 0; row < image_.shape.h; ++row) {
      for (int64_t column = 0; column < image_.shape.w; ++column)
        paint(row, column, pixel(start + row * stride, column));
    }
  }

  /// Pairs of a count and a value. After a count of 0, the value ends a row (0) or the image (1),
  /// moves on (2), or counts the pixels that follow.
  void read_runs(int64_t at) {
    const Shape& shape = image_.shape;
    for (int64_t i = 0; i < shape.rows(); ++i) paint(i / shape.w, i % shape.w, 0);
    int64_t row = 0;
    int64_t column = 0;
    while (row * shape.w + column < shape.rows()) {
      const int64_t count = number(at, 1);
      const int64_t value = number(at + 1, 1);
      at += 2;
      if (count > 0) {
        for (int64_t i = 0; i < count; ++i) paint(row, column++, pixel(at - 1, i % (8 / bits_)));
      } else if (value == 0) {
        ++row;
        column = 0;
      } else if (value == 1) {
        return;
      } else if (value == 2) {
        column += number(at++, 1);
        row += number(at++, 1);
      } else {
        for (int64_t i = 0; i < value; ++i) paint(row, column++, pixel(at, i));
        at += ceil_div(value * bits_, 16) * 2;
      }
    }
  }

  std::span<const uint8_t> bytes_;
  Image image_;
  bool bottom_up_ = true;
  int64_t bits_ = 0;
  std::array<uint32_t, 3> masks_{0xFF0000, 0x00FF00, 0x0000FF};
  int64_t palette_ = 0;
  int64_t colours_ = 0;
  int64_t colour_bytes_ = 0;
};

}  // namespace

Image decode_bmp(std::span<const uint8_t> bytes) { return BmpDecoder(bytes).decode(); }

}  // namespace isotrain
