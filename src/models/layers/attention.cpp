#include "ir/ops/attention.h"

#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "ir/primitives/matmul.h"
#include "ir/primitives/uniform.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

struct AttentionOptions {
  int64_t head_width;
  bool is_causal, has_bias, has_mask;
  std::optional<double> scale;
  double dropout;

  bool is_plain() const { return !is_causal && !has_bias && !has_mask && !scale && dropout == 0; }
};

/// One of queries, keys and values: `width` channels of each token of `x`, from `first` on.
struct Projection {
  /// As windows x `groups` x heads of a group x tokens x channels of a head.
  Symbol by_head(int64_t groups, int64_t heads) const {
    const auto [windows, tokens, row] = std::array{x.shape().h, x.dim(-2), x.dim(-1)};
    const auto axis = [](int64_t size, int64_t stride) {
      return StridedView::Axis{static_cast<int>(size), static_cast<int>(stride)};
    };
    return view(x, {windows, groups, heads / groups, tokens, width / heads},
                {axis(windows, tokens * row), axis(heads, width / heads), axis(tokens, row),
                 axis(width / heads, 1)},
                static_cast<int>(first));
  }

  /// With each of its heads repeated, so that it has `heads`.
  Symbol for_heads(int64_t heads, int64_t head_width) const {
    if (width == heads * head_width) return slice(x, -1, first, first + width);
    const auto [own, row] = std::array{static_cast<int>(width), static_cast<int>(x.dim(-1))};
    const auto each = static_cast<int>(head_width);
    Dims dims = x.dims();
    dims.back() = heads * head_width;
    return view(x, dims,
                {{static_cast<int>(x.shape().rows()), row},
                 {own / each, each},
                 {static_cast<int>(dims.back()) / own, 0},
                 {each, 1}},
                static_cast<int>(first));
  }

  Symbol x;
  int64_t first, width;
};

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// By the fused op, for as many keys as queries. Keys and values that several heads share are
/// repeated.
ValueId attend_fused(const std::array<Projection, 3>& qkv, std::span<const Symbol> extras,
                     const AttentionOptions& options) {
  Builder& b = qkv[0].x.builder();
  const int64_t heads = qkv[0].width / options.head_width;
  ValueId all = qkv[0].x;
  if (qkv[2].first == 0 || options.scale) {
    std::vector<ValueId> parts;
    parts.reserve(qkv.size());
    for (const Projection& each : qkv) parts.push_back(each.for_heads(heads, options.head_width));
    if (options.scale)
      parts[0] = Symbol(b, parts[0]) *
                 (*options.scale * std::sqrt(static_cast<double>(options.head_width)));
    all = packed(b, parts);
  }
  ValueId bias = options.has_bias ? ValueId{extras.front()} : kNoValue;
  if (options.has_mask)
    bias = options.has_bias ? where(extras.back(), extras.front(), kHidden)
                            : where(extras.back(), 0.0, kHidden);
  const bool may_hide_rows = options.has_mask || (options.has_bias && b.value(bias).per_sample);
  return attention(b, all, options.head_width,
                   {options.is_causal, bias != kNoValue, may_hide_rows, options.dropout}, bias);
}

bool suits_fused(const std::array<Projection, 3>& qkv, std::span<const Symbol> extras) {
  const Shape all = qkv[0].x.shape();
  const auto has_its_rows = [&](const Projection& each) {
    return each.x.shape().h == all.h && each.x.dim(-2) == all.w;
  };
  const auto fits = [&](const Symbol& extra) {
    const auto is = [&](int axis, int64_t length) {
      return extra.dim(axis) == 1 || extra.dim(axis) == length;
    };
    return extra.dims().size() <= 4 && is(-4, all.h) && is(-2, all.w) && is(-1, all.w);
  };
  return qkv[1].width == qkv[2].width && std::ranges::all_of(qkv, has_its_rows) &&
         std::ranges::all_of(extras, fits);
}

/// Fewer heads of keys than of queries are each shared by a group of those.
ValueId attend(const std::array<Projection, 3>& qkv, std::span<const Symbol> extras,
               const AttentionOptions& options) {
  const auto& [queries, keys, values] = qkv;
  Builder& b = queries.x.builder();
  const int64_t heads = queries.width / options.head_width;
  const int64_t groups = keys.width / options.head_width;
  if (queries.width % options.head_width != 0 || keys.width % options.head_width != 0 ||
      heads % groups != 0 || values.width % groups != 0)
    refuse(
        "queries, keys and values of {}, {} and {} channels are no groups of heads of {}; change "
        "their widths",
        queries.width, keys.width, values.width, options.head_width);
  for (const Symbol& x : extras) {
    if (x.dim(-3) != 1 && x.dim(-3) != heads)
      refuse("a bias or mask of {} is not for {} heads; give it one matrix, or one for each",
             to_string(x.dims()), heads);
  }
  if (suits_fused(qkv, extras)) return attend_fused(qkv, extras, options);
  const auto by_group = [&](Symbol x) {
    const Shape all = x.shape();
    return reshape(x, {all.h / all.dim(-3), all.dim(-3) > 1 ? groups : 1,
                       all.dim(-3) > 1 ? heads / groups : 1, all.w, all.c});
  };

  const Symbol q = queries.by_head(groups, heads);
  Symbol scores = matmul(q, keys.by_head(groups, groups), MatMul::Transposed::Right, true);
  const Dims dims = scores.dims();
  scores = scores * options.scale.value_or(1 / std::sqrt(static_cast<double>(options.head_width)));
  if (options.has_bias) scores = scores + by_group(extras.front());
  if (options.has_mask) scores = where(by_group(extras.back()), scores, kHidden);
  if (scores.dims() != dims)
    refuse(
        "a bias or mask does not fit scores of {}; give it a row for each query, and a column for "
        "each key",
        to_string(dims));
  if (options.is_causal) {
    const Symbol key = iota(b, scores.dim(-1), -1);
    scores = where(binary(BinaryOp::Greater, key, iota(b, scores.dim(-2), -2)), kHidden, scores);
  }
  Symbol weights = softmax(scores, -1);
  if (options.dropout > 0 && b.mode() == Mode::Training) {
    const Symbol is_kept = binary(BinaryOp::Greater, uniform(b, dims), options.dropout);
    weights = where(is_kept, weights / (1 - options.dropout), 0.0);
  }
  const Symbol mixed = permute(matmul(weights, values.by_head(groups, groups)), {-2, -4, -3, -1});
  Dims result = queries.x.dims();
  result.back() = heads * mixed.dim(-1);
  return reshape(mixed, result);
}

void read_attention(const LayerReader& r) {
  AttentionOptions options{r.entry.integer("head_width", kMostClasses),
                           r.entry.flag("causal", false),
                           r.entry.flag("has_bias", false),
                           r.entry.flag("has_mask", false),
                           {},
                           r.rate("dropout", 0)};
  if (!r.entry.find("scale").is_null()) options.scale = r.entry.real("scale", {});
  const size_t extras = (options.has_bias ? 1 : 0) + (options.has_mask ? 1 : 0);
  if (r.inputs != 1 + extras && r.inputs != 3 + extras)
    r.entry.reject("inputs",
                   "packed queries, keys and values or those three, and then the bias and the mask "
                   "that it has");
  r.layer.unit = options.head_width;
  r.builds(
      [=](Builder& b, On on) -> ValueId {
        const std::span given(on.inputs);
        const Symbol x = on.x();
        if (given.size() == 1 + extras) {
          if (options.is_plain()) return attention(b, x, options.head_width);
          const int64_t width = x.dim(-1) / 3;
          if (x.dim(-1) % 3 != 0)
            refuse("{} channels are no queries, keys and values; give it a multiple of 3",
                   x.dim(-1));
          return attend({{{x, 0, width}, {x, width, width}, {x, 2 * width, width}}},
                        given.last(extras), options);
        }
        return attend(
            {{{x, 0, x.dim(-1)}, {given[1], 0, given[1].dim(-1)}, {given[2], 0, given[2].dim(-1)}}},
            given.last(extras), options);
      },
      options.is_plain() ? Layer::Kind::Attention : Layer::Kind::Other);
}

/// Slows rotations down for a longer context: all alike, or as Llama 3 does, by their wavelengths
/// in tokens. Between the two wavelengths the effect is linear in the frequency.
struct Stretch {
  explicit Stretch(const JsonSettings& entry)
      : factor(entry.positive("stretch", 1)),
        from(entry.real("stretched_from", 0)),
        spared(entry.real("unstretched_to", 0)) {
    if ((from != 0 || spared != 0) && (spared <= 0 || from <= spared))
      entry.reject("unstretched_to", "positive, and less than stretched_from");
  }

  Symbol operator()(Symbol frequency) const {
    if (from == 0) return factor == 1 ? frequency : frequency / factor;
    const Symbol kept =
        unary({UnaryOp::Clamp, 0, 1},
              (frequency / (2 * std::numbers::pi) + -1 / from) / (1 / spared - 1 / from));
    return frequency * (kept * (1 - 1 / factor) + 1 / factor);
  }

  double factor, from, spared;
};

/// Turns pairs of each head's channels, by angles that grow with the token (Su et al., 2021).
void read_rotary(const LayerReader& r) {
  const int64_t width = r.entry.integer("head_width", kMostClasses);
  if (width % 2 != 0) r.entry.reject("head_width", "even");
  r.builds([width, base = r.entry.positive("base", 10000), stretch = Stretch(r.entry),
            is_interleaved = r.entry.flag("interleaved", false)](Builder& b, On on) {
    const Shape all = on.x().shape();
    if (all.c % width != 0) refuse("{} channels are no heads of {}; use a divisor", all.c, width);
    const int pair = is_interleaved ? -1 : -2;
    const Symbol x = reshape(on.x(), {all.h, all.w, all.c / width, is_interleaved ? width / 2 : 2,
                                      is_interleaved ? 2 : width / 2});
    const Symbol frequency =
        unary({UnaryOp::Exp}, iota(b, width / 2, -3 - pair) *
                                  (-2 * portable::log(base) / static_cast<double>(width)));
    const Symbol angle = iota(b, all.w, -4) * stretch(frequency);
    const std::array turn{unary({UnaryOp::Cos}, angle), unary({UnaryOp::Sin}, angle)};
    const std::array half{slice(x, pair, 0, 1), slice(x, pair, 1, 2)};
    const std::array terms{half[0] * turn[0], half[1] * turn[1], half[1] * turn[0],
                           half[0] * turn[1]};
    return reshape(concatenate({terms[0] - terms[1], terms[2] + terms[3]}, pair), all.dims());
  });
}

}  // namespace

std::vector<LayerRecord> attention_layers() {
  return {{"attention",
           {"head_width", "causal", "has_bias", "has_mask", "scale", "dropout"},
           read_attention,
           1,
           5},
          {"rotary",
           {"head_width", "base", "interleaved", "stretch", "stretched_from", "unstretched_to"},
           read_rotary}};
}

}  // namespace isotrain
