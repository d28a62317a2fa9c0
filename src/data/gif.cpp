#include <gif_lib.h>

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "data/decode.h"

namespace isotrain {
namespace {

class GifDecoder {
 public:
  explicit GifDecoder(std::span<const uint8_t> bytes) : unread_(bytes) {
    int error = 0;
    file_ = DGifOpen(this, take, &error);
    if (file_ == nullptr) give_up(error);
  }
  GifDecoder(const GifDecoder&) = delete;
  GifDecoder& operator=(const GifDecoder&) = delete;
  ~GifDecoder() { DGifCloseFile(file_, nullptr); }

  Image first_frame() {
    const int background = skip_to_frame();
    check(DGifGetImageDesc(file_));
    const GifImageDesc& frame = file_->Image;
    if (frame.Width < 1 || frame.Height < 1) refuse("it has no pixels");
    Image image = blank_image(std::max(file_->SHeight, frame.Top + frame.Height),
                              std::max(file_->SWidth, frame.Left + frame.Width));
    for (int64_t pixel = 0; pixel < image.shape.rows(); ++pixel) paint(image, pixel, background);

    using Pass = std::pair<int, int>;  // its first row, and the distance to the next
    const std::vector passes = frame.Interlace ? std::vector<Pass>{{0, 8}, {4, 8}, {2, 4}, {1, 2}}
                                               : std::vector<Pass>{{0, 1}};
    std::vector<GifPixelType> line(frame.Width);
    for (const auto& [first, stride] : passes) {
      for (int row = first; row < frame.Height; row += stride) {
        check(DGifGetLine(file_, line.data(), frame.Width));
        int64_t pixel = (frame.Top + row) * image.shape.w + frame.Left;
        for (const GifPixelType colour : line) paint(image, pixel++, colour);
      }
    }
    return image;
  }

 private:
  /// Returns the colour of what the frame does not cover.
  int skip_to_frame() {
    GraphicsControlBlock control{};
    for (;;) {
      GifRecordType type{};
      check(DGifGetRecordType(file_, &type));
      if (type == IMAGE_DESC_RECORD_TYPE) return std::max(control.TransparentColor, 0);
      if (type != EXTENSION_RECORD_TYPE) refuse("it has no frame");
      int code = 0;
      GifByteType* block = nullptr;
      check(DGifGetExtension(file_, &code, &block));
      if (block != nullptr && code == GRAPHICS_EXT_FUNC_CODE)
        DGifExtensionToGCB(block[0], block + 1, &control);
      while (block != nullptr) check(DGifGetExtensionNext(file_, &block));
    }
  }

  void paint(Image& image, int64_t pixel, int colour) const {
    const ColorMapObject* own = file_->Image.ColorMap;
    const ColorMapObject* palette = own != nullptr ? own : file_->SColorMap;
    const auto grey = static_cast<GifByteType>(palette == nullptr ? colour : 0);
    const GifColorType rgb = palette != nullptr && colour < palette->ColorCount
                                 ? palette->Colors[colour]
                                 : GifColorType{grey, grey, grey};
    std::ranges::copy(std::array{rgb.Red, rgb.Green, rgb.Blue}, &image.pixels[3 * pixel]);
  }

  [[noreturn]] static void give_up(int error) {
    const char* reason = GifErrorString(error);
    if (error == D_GIF_ERR_READ_FAILED) reason = "it ends early";
    refuse("{}", reason != nullptr ? reason : "it is a damaged GIF");
  }

  void check(int result) const {
    if (result == GIF_ERROR) give_up(file_->Error);
  }

  static int take(GifFileType* file, GifByteType* into, int wanted) {
    std::span<const uint8_t>& unread = static_cast<GifDecoder*>(file->UserData)->unread_;
    const size_t count = std::min<size_t>(wanted, unread.size());
    std::copy_n(unread.begin(), count, into);
    unread = unread.subspan(count);
    return static_cast<int>(count);
  }

  std::span<const uint8_t> unread_;
  GifFileType* file_ = nullptr;
};

}  // namespace

Image decode_gif(std::span<const uint8_t> bytes) { return GifDecoder(bytes).first_frame(); }

}  // namespace isotrain
