#include <png.h>

#include <algorithm>

#include "base/errors.h"
#include "data/decode.h"

namespace isotrain {

namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::span<const uint8_t> bytes)
      : unread_(bytes),
        state_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up,
                                      [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(state_)) {
    if (info_ == nullptr) fail("libpng cannot start");
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&state_, &info_, nullptr); }

  /// The library reports an error by a jump back to here, so all that it needs are members.
  Photo decode() {
    if (setjmp(png_jmpbuf(state_)) != 0) refuse("{}", message_);
    png_set_read_fn(state_, this, take);
    // Like Pillow. The pixels have zlib's checksum too, which counts.
    png_set_crc_action(state_, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
    png_set_user_limits(state_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(state_, info_);
    image_ = blank_image(png_get_image_height(state_, info_), png_get_image_width(state_, info_));
    png_set_expand(state_);
    png_set_strip_16(state_);
    png_set_strip_alpha(state_);
    png_set_gray_to_rgb(state_);
    const int passes = png_set_interlace_handling(state_);
    png_read_update_info(state_, info_);
    for (int64_t row = 0; row < passes * image_.shape.h; ++row) {
      png_read_row(state_, &image_.pixels[row % image_.shape.h * image_.shape.w * 3], nullptr);
    }
    png_uint_32 length = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(state_, info_, &length, &exif);
    return {std::move(image_), {exif, exif + length}};
  }

 private:
  [[noreturn]] static void give_up(png_structp state, png_const_charp message) {
    static_cast<PngDecoder*>(png_get_error_ptr(state))->message_ = message;
    png_longjmp(state, 1);
  }

  static void take(png_structp state, png_bytep into, size_t count) {
    std::span<const uint8_t>& unread = static_cast<PngDecoder*>(png_get_io_ptr(state))->unread_;
    if (count > unread.size()) png_error(state, "it ends early");
    std::copy_n(unread.begin(), count, into);
    unread = unread.subspan(count);
  }

  std::span<const uint8_t> unread_;
  std::string message_;
  png_structp state_;
  png_infop info_;
  Image image_;
};

}  // namespace

Photo decode_png(std::span<const uint8_t> bytes) { return PngDecoder(bytes).decode(); }

}  // namespace isotrain
