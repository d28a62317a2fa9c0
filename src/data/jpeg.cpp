#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>

// clang-format off: jpeglib.h needs <cstdio> before it, and jerror.h after it
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/errors.h"
#include "data/decode.h"

namespace isotrain {
namespace {

constexpr const char* kEndsEarly = "it ends early";

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = give_up;
    // libjpeg would make up the pixels of a scan that ends early. Its other warnings are harmless.
    errors_.emit_message = [](j_common_ptr state, int level) {
      if (level >= 0) return;
      if (state->err->msg_code == JWRN_HIT_MARKER) give_up(state);
      if (state->err->msg_code == JWRN_JPEG_EOF)
        static_cast<JpegDecoder*>(state->client_data)->lacks_end_ = true;
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  /// The library reports an error by a jump back to here, so all that it needs are members.
  Photo decode(std::span<const uint8_t> bytes, const WantedPart& wanted) {
    if (setjmp(on_error_) != 0) refuse("{}", lacks_end_ ? kEndsEarly : message_.data());
    jpeg_create_decompress(&state_);
    jpeg_mem_src(&state_, bytes.data(), bytes.size());
    jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&state_, TRUE);
    image_ = blank_image(state_.image_height, state_.image_width);
    const bool inks = state_.jpeg_color_space == JCS_CMYK || state_.jpeg_color_space == JCS_YCCK;
    state_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    inks_.resize(inks ? image_.shape.w * 4 : 0);
    // Pixels are input, so they must not follow a build's defaults. This transform is in integers.
    state_.dct_method = JDCT_ISLOW;
    state_.do_fancy_upsampling = TRUE;
    state_.do_block_smoothing = TRUE;
    jpeg_start_decompress(&state_);
    // A file that is cut short is read to its end, so that this is noticed.
    const bool is_whole =
        bytes.size() > 2 && bytes[bytes.size() - 2] == 0xFF && bytes.back() == JPEG_EOI;
    const Rectangle part = wanted && is_whole && !inks
                               ? skip_to(wanted(image_.shape))
                               : Rectangle{0, 0, image_.shape.h, image_.shape.w};
    for (int64_t row = part.top; row < part.top + part.height; ++row) {
      uint8_t* rgb = &image_.pixels[(row * image_.shape.w + part.left) * 3];
      JSAMPROW line = inks ? inks_.data() : rgb;
      jpeg_read_scanlines(&state_, &line, 1);
      // Adobe's files, which all CMYK ones are in practice, store how much light each ink leaves.
      for (size_t i = 0; i < inks_.size(); i += 4) {
        for (size_t ink = i; ink < i + 3; ++ink)
          *rgb++ = static_cast<uint8_t>((inks_[ink] * inks_[i + 3] + 127) / 255);
      }
    }
    if (lacks_end_ && !has_all_scans()) refuse("{}", kEndsEarly);
    return {std::move(image_), exif()};
  }

 private:
  /// Returns what is then decoded. Colours are interpolated between neighbours, so it has a margin.
  /// A progressive file is decoded whole, since its smoothing reaches further.
  Rectangle skip_to(const Rectangle& wanted) {
    constexpr int64_t kMargin = 4;
    if (state_.progressive_mode != FALSE) return {0, 0, image_.shape.h, image_.shape.w};
    auto left = static_cast<JDIMENSION>(std::max<int64_t>(wanted.left - kMargin, 0));
    auto width = static_cast<JDIMENSION>(
        std::min(wanted.left + wanted.width + kMargin, image_.shape.w) - left);
    if (width > 8 * kMargin) jpeg_crop_scanline(&state_, &left, &width);
    jpeg_skip_scanlines(&state_, static_cast<JDIMENSION>(wanted.top));
    return {wanted.top, width > 8 * kMargin ? left : 0, wanted.height, state_.output_width};
  }

  /// Of a file without its end marker: whether that is all that it lacks.
  bool has_all_scans() {
    if (state_.arith_code != FALSE) return false;  // such a scan ends without a warning
    if (state_.progressive_mode == FALSE) return jpeg_has_multiple_scans(&state_) == FALSE;
    return std::all_of(
        state_.coef_bits, state_.coef_bits + state_.num_components,
        [](const auto& missing) { return std::ranges::count(missing, 0) == DCTSIZE2; });
  }

  std::vector<uint8_t> exif() const {
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker != nullptr;
         marker = marker->next) {
      const std::span data(marker->data, marker->data_length);
      if (data.size() > kExifStart.size() &&
          std::ranges::equal(data.first(kExifStart.size()), kExifStart))
        return {data.begin(), data.end()};
    }
    return {};
  }

  [[noreturn]] static void give_up(j_common_ptr state) {
    auto* self = static_cast<JpegDecoder*>(state->client_data);
    state->err->format_message(state, self->message_.data());
    std::longjmp(self->on_error_, 1);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf on_error_{};
  std::array<char, JMSG_LENGTH_MAX> message_{};
  std::vector<uint8_t> inks_;
  Image image_;
  bool lacks_end_ = false;
};

}  // namespace

std::string jpeg_decoder() {
#ifdef LIBJPEG_TURBO_VERSION_NUMBER
  constexpr int kNumber = LIBJPEG_TURBO_VERSION_NUMBER;
  return fmt::format("libjpeg-turbo {}.{}.{}", kNumber / 1000000, kNumber / 1000 % 1000,
                     kNumber % 1000);
#else
#error "The pixels of a JPEG file depend on its decoder. Build with libjpeg-turbo."
#endif
}

Photo decode_jpeg(std::span<const uint8_t> bytes, const WantedPart& wanted) {
  return JpegDecoder().decode(bytes, wanted);
}

}  // namespace isotrain
