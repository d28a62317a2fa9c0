#include "ir/scratch/conv.h"

#include "ir/scratch/product.h"
#include "ir/scratch/winograd.h"

namespace isotrain {

namespace {

/// Beyond this, a transformed weight would take more than 9 MiB.
constexpr int64_t kMostChannelPairs = 1 << 16;
/// With fewer, a tap's product would be too short to pay for adding it.
constexpr int64_t kLeastChannelsOfTap = 32;

bool suits_winograd(const ConvParams& window, const Shape& x, const Shape& y) {
  if (window != ConvParams{3, 1, 1}) return false;
  if (x.c % 8 != 0 || y.c % 8 != 0 || x.c * y.c > kMostChannelPairs) return false;
  const int64_t squares = Squares(y).count;
  return squares >= 24 && 10 * squares <= y.rows();  // a square must not lie mostly outside
}

int64_t vendor_bytes(const Conv& op, const Signature& tiles) {
  const auto [x, weight, y] = op.shapes(tiles);
  // Unless the channels of both tensors suit it, cuDNN copies both. That room also holds unfolded
  // patches: those of a sample, or of a run.
  const bool suits = x.c % 8 == 0 && y.c % 8 == 0 && (op.tf32 || is_16_bit(x.type));
  const auto copy_of = [&](const Shape& tensor) {
    return suits ? 0 : tensor.rows() * round_up(tensor.c, 8) * bytes_of(tensor.type);
  };
  const int64_t patches =
      flat(std::clamp(kRun, y.h * y.w, y.rows()) * weight.elements() / weight.n).bytes();
  // A deterministic engine keeps each part of a split sum over the pixels by itself.
  const int64_t parts = op.pass == Conv::Pass::WeightGradient && !is_patch_embedding(op, tiles)
                            ? std::min<int64_t>(256 << 20, 8 * tiles.bytes())
                            : 0;
  // An A100's tensor cores compute a gradient in tf32 from copies of the tensors.
  const int64_t copies = op.tf32 && op.pass != Conv::Pass::Forward ? x.bytes() + y.bytes() : 0;
  return round_up(flat(weight.elements()).bytes(), 256) +
         round_up(std::max({copy_of(x) + copy_of(y), patches, parts, copies}), 256);
}

int64_t cuda_bytes(const Conv& op, const Signature& tiles) {
  const auto [x, weight, y] = op.shapes(tiles);
  const ConvMethod method = conv_method(op, tiles);
  if (method == ConvMethod::Pointwise) return library_workspace(tiles.bytes());
  if (const std::optional<WidenedStem> stem = widened_stem(op, tiles)) {
    const Conv::Shapes wider = op.shapes(stem->tiles);
    const int64_t own = round_up(wider.x.bytes(), 256) + round_up(wider.weight.bytes(), 256);
    return std::max(cuda_bytes(stem->op, stem->tiles) + own,
                    library_workspace(tiles.bytes()) + vendor_bytes(op, tiles));
  }
  // One plan serves the portable kernels and the vendor's.
  const bool transforms = method == ConvMethod::Winograd && x.type == DType::F32 && !op.tf32;
  return library_workspace(tiles.bytes()) +
         std::max(vendor_bytes(op, tiles),
                  transforms ? GpuWinogradTiling(x, y).workspace_bytes : 0);
}

int64_t cpu_bytes(const FusedConv& op, const Signature& tiles) {
  const auto [x, weight, y] = op.conv.shapes(tiles);
  const ConvMethod method = conv_method(op.conv, tiles);
  if (method == ConvMethod::Winograd) return WinogradTiling(x, y, op.cut).workspace_bytes;
  const int64_t length = method == ConvMethod::Patches ? weight.elements() / weight.n : x.c;
  const int64_t pixels =
      method == ConvMethod::Patches ? std::min(y.rows(), kPatchesAtOnce) : y.rows();
  const int64_t outputs = (may_be_one_product(op, y) ? 2 : 1) * y.c;
  int64_t bytes = ProductScratch({pixels, outputs, length}).bytes();
  if (op.conv.pass == Conv::Pass::InputGradient) {
    bytes = ProductScratch({pixels, length, outputs}).bytes();
  } else if (op.conv.pass == Conv::Pass::WeightGradient) {
    bytes = ProductScratch({outputs, length, pixels}).bytes();
  }
  if (method == ConvMethod::Patches) bytes += round_up(flat(pixels * length).bytes(), 64);
  bytes += flat(kept_run_sums(op.conv, tiles, op.slices())).bytes();
  // The pixels of x and of y that a tap joins.
  if (method == ConvMethod::Taps) bytes += 2 * round_up(flat(pixels, DType::I64).bytes(), 64);
  return round_up(bytes, 64);
}

}  // namespace

ConvMethod conv_method(const ConvParams& window, const Shape& x, const Shape& y) {
  if (window.pointwise()) return ConvMethod::Pointwise;
  if (suits_winograd(window, x, y)) return ConvMethod::Winograd;
  return x.c >= kLeastChannelsOfTap ? ConvMethod::Taps : ConvMethod::Patches;
}

int conv_rounds(const Conv& op, const Signature& tiles, int parts) {
  const auto [x, weight, y] = op.shapes(tiles);
  if (op.pass != Conv::Pass::WeightGradient || conv_method(op, tiles) != ConvMethod::Patches)
    return 1;
  // A run's sums are then no larger than its part of dy.
  return weight.elements() / weight.n <= kRun ? column_sums_rounds(y, parts) : 1;
}

int64_t kept_run_sums(const Conv& op, const Signature& tiles, int slices) {
  if (conv_rounds(op, tiles, 2) == 1) return 0;
  const auto [x, weight, y] = op.shapes(tiles);
  return round_up((ceil_div(y.rows(), 2 * kRun) + 1) * slices * weight.elements(), 16);
}

bool is_patch_embedding(const Conv& op, const Signature& tiles) {
  return !op.window.pointwise() && op.window.size == op.window.stride &&
         op.shapes(tiles).x.c % 8 != 0;
}

std::optional<WidenedStem> widened_stem(const Conv& op, const Signature& tiles) {
  auto [x, weight, y] = op.shapes(tiles);
  if (x.c >= 8 || y.c % 8 != 0 || op.window.pointwise() || is_patch_embedding(op, tiles) ||
      op.pass == Conv::Pass::InputGradient || (!op.tf32 && !is_16_bit(x.type)))
    return std::nullopt;
  const bool folds = op.window.stride == 2 && op.window.size > 2 && x.c <= 4;
  Conv wider = op;
  x.c = weight.c = folds ? 16 : 8;
  if (folds) {
    wider.window = {ceil_div(op.window.size, 2)};
    weight.h = weight.w = wider.window.size;
    x.h = y.h + weight.h - 1;
    x.w = y.w + weight.w - 1;
  }
  return WidenedStem{
      wider,
      op.pass == Conv::Pass::Forward ? Signature{{x, weight}, {y}} : Signature{{y, x}, {weight}},
      folds ? 2 : 1};
}

int64_t conv_workspace(const Conv& op, const Signature& tiles, DeviceKind device) {
  if (device == DeviceKind::Cuda) return cuda_bytes(op, tiles);
  return cpu_bytes({op, CutAxis::None, FusedConv::Epilogue::None}, tiles);
}

int64_t fused_conv_workspace(const FusedConv& op, const Signature& tiles, DeviceKind device) {
  if (device == DeviceKind::Cuda) return library_workspace(tiles.bytes());
  return cpu_bytes(op, op.of_slice(tiles));
}

}  // namespace isotrain
