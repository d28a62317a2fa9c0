#include <webp/demux.h>

#include <algorithm>

#include "base/errors.h"
#include "data/decode.h"

namespace isotrain {

Photo decode_webp(std::span<const uint8_t> bytes) {
  constexpr const char* kDamaged = "it is a WebP that is damaged or ends early";
  int width = 0;
  int height = 0;
  if (WebPGetInfo(bytes.data(), bytes.size(), &width, &height) == 0) refuse("{}", kDamaged);
  Photo photo{blank_image(height, width)};

  // A still image is an animation of one frame.
  const WebPData data{bytes.data(), bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas{};
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!decoder || WebPAnimDecoderGetInfo(decoder.get(), &canvas) == 0 ||
      int64_t{canvas.canvas_width} * canvas.canvas_height != photo.image.shape.rows() ||
      WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds) == 0) {
    refuse("{}", kDamaged);
  }
  for (int64_t i = 0; i < photo.image.shape.rows(); ++i)
    std::copy_n(rgba + 4 * i, 3, &photo.image.pixels[3 * i]);

  WebPChunkIterator exif{};
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif) != 0)
    photo.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
  WebPDemuxReleaseChunkIterator(&exif);
  return photo;
}

}  // namespace isotrain
