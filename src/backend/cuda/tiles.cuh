#pragma once

#include "backend/common/kernel_table.h"
#include "backend/cuda/batched.h"
#include "backend/cuda/divisor.h"
#include "backend/cuda/packs.cuh"

namespace isotrain::cuda {

// A launch takes all tiles of a `Batched` kernel: a block's y is its grain, and its z its slice.

/// Points into the tile of the block that uses it. Null for an absent operand.
template <class T>
struct Tiled {
  Tiled(T* only = nullptr, int64_t to_next_grain = 0, int64_t to_next_slice = 0)
      : first(only), grain_stride(to_next_grain), slice_stride(to_next_slice) {}

  explicit constexpr operator bool() const { return first != nullptr; }
  __device__ T* own() const {
    return first + (blockIdx.y * grain_stride + blockIdx.z * slice_stride);
  }
  __device__ T* operator+(int64_t at) const { return own() + at; }
  __device__ T& operator[](int64_t at) const { return own()[at]; }

  Tiled<const T> read_only() const { return {first, grain_stride, slice_stride}; }
  Tiled from(int64_t at) const { return {first + at, grain_stride, slice_stride}; }

  T* first;
  int64_t grain_stride, slice_stride;
};

/// Where a pack lies, in a tile whose channels may be in several parts.
struct Parts {
  __device__ int64_t at(int row, int column) const {
    const auto [part, within] = width.divide(column);
    return part * stride + (row * width.value() + within);
  }

  Divisor width;
  int64_t stride = 0;
};

/// An input that is read through its `View`.
template <class T>
struct Source {
  explicit constexpr operator bool() const { return static_cast<bool>(terms[0]); }

  template <int N>
  __device__ Floats<N> read(int row, int column) const {
    const int64_t at = parts.at(row, column);
    Floats<N> sum = load<N>(terms[0] + at);
    if (terms[1]) add<N>(sum, load<N>(terms[1] + at));
    if (terms[2]) {
      Floats<N> right = load<N>(terms[2] + at);
      add<N>(right, load<N>(terms[3] + at));
      add<N>(sum, right);
    }
    if (!bias && !addend) return sum;
    const Floats<N> shift = bias ? look_up<N>(bias + column) : no_term<N>();
    for (int i = 0; i < N; ++i) sum[i] += shift[i];
    add<N>(sum, addend ? load<N>(addend + (row * channels + column)) : no_term<N>());
    return sum;
  }

  /// For the one pass that visits each pack once, and comes first.
  template <int N>
  __device__ Floats<N> read_and_keep(int row, int column) const {
    const Floats<N> value = read<N>(row, column);
    if (kept) store<N>(kept + (row * channels + column), [&](int i) { return value[i]; });
    return value;
  }

  /// For the passes after that.
  Source again() const { return kept ? plain(kept.read_only(), channels) : *this; }

  static Source plain(Tiled<const T> tile, int64_t width) {
    Source source;
    source.terms[0] = tile;
    source.channels = static_cast<int>(width);
    source.parts.width = Divisor(width);
    return source;
  }

  template <int N>
  __device__ static void add(Floats<N>& sum, const Floats<N>& term) {
    for (int i = 0; i < N; ++i) sum[i] = rounded_to<T>(sum[i] + term[i]);
  }

  std::array<Tiled<const T>, kMostViewedTerms> terms;
  Parts parts;
  int channels = 0;
  Tiled<const T> bias, addend;
  Tiled<T> kept;
};

/// An output that is written through its `View`.
template <class T>
struct Sink {
  explicit constexpr operator bool() const { return static_cast<bool>(tile); }

  template <int N, class Of>
  __device__ void write(int row, int column, Of of) const {
    const int64_t at = parts.at(row, column);
    if (!addend) return store<N>(tile + at, of);
    const Floats<N> other = load<N>(addend + at);
    store<N>(tile + at, [&](int i) { return rounded_to<T>(of(i)) + other[i]; });
  }

  /// Of one without an addend.
  Source<T> read_back(int64_t channels) const {
    Source<T> source = Source<T>::plain(tile.read_only(), channels);
    source.parts = parts;
    return source;
  }

  Tiled<T> tile;
  Parts parts;
  Tiled<const T> addend;
};

/// A stream, and how many tiles a launch on it takes.
struct Where {
  Where(void* native) : stream(native) {}

  dim3 blocks(int64_t for_each_tile) const {
    return {static_cast<unsigned>(for_each_tile), grains, slices};
  }

  void* stream;
  unsigned grains = 1, slices = 1;
};

/// The tiles of a call. An operand past its last is absent.
class Tiles : public Where {
 public:
  explicit Tiles(const Call& call) : Where(call.at.stream), call_(call), grid_(call.at.grid) {
    if (grid_ == nullptr) return;
    grains = grid_->op.grains;
    slices = grid_->op.slices;
  }

  const Shape& input(int index) const { return call_.tiles.inputs[index]; }
  const Shape& output(int index) const { return call_.tiles.outputs[index]; }
  int inputs() const { return call_.inputs(); }
  int outputs() const { return call_.outputs(); }
  bool is_plain(int input) const { return view(false, input).is_plain(); }

  template <class T = float>
  Tiled<const T> in(int index) const {
    return index < inputs() ? plain<const T>(false, index) : Tiled<const T>();
  }

  template <class T = float>
  Tiled<T> out(int index) const {
    return index < outputs() ? plain<T>(true, index) : Tiled<T>();
  }

  template <class T>
  Source<T> source(int index) const {
    if (index >= inputs()) return {};
    if (is_plain(index)) return Source<T>::plain(in<T>(index), input(index).c);
    const View from = view(false, index);
    Source<T> source = Source<T>::plain(run<const T>(false, from.first), input(index).c);
    for (int i = 1; from.kind == View::Pieces::Terms && i < from.pieces; ++i)
      source.terms.at(i) = run<const T>(false, from.first + i);
    source.parts = parts<T>(false, from, input(index).c);
    source.bias = run<const T>(false, from.bias);
    source.addend = run<const T>(false, from.addend);
    source.kept = run<T>(true, from.kept);
    return source;
  }

  template <class T>
  Sink<T> sink(int index) const {
    if (index >= outputs()) return {};
    const View to = view(true, index);
    if (to.is_plain()) return {out<T>(index), {Divisor(output(index).c)}, {}};
    return {run<T>(true, to.first), parts<T>(true, to, output(index).c),
            run<const T>(false, to.addend)};
  }

  /// A piece of each tile's workspace.
  Tiled<float> take(Workspace& workspace, int64_t floats) const {
    const int64_t stride = grid_ == nullptr ? 0 : grid_->workspace_bytes() / bytes_of(DType::F32);
    return {workspace.take<float>(floats), stride * slices, stride};
  }

  Workspace workspace(const Op& op) const { return {op, call_, DeviceKind::Cuda}; }

 private:
  View view(bool is_output, int index) const {
    return grid_ == nullptr ? View{} : (is_output ? grid_->op.outputs : grid_->op.inputs)[index];
  }

  template <class T>
  Tiled<T> run(bool is_output, int number) const {
    const TileGrid::Run all = grid_->run(is_output, number);
    return {reinterpret_cast<T*>(all.first), all.grain_bytes / static_cast<int64_t>(sizeof(T))};
  }

  template <class T>
  int64_t piece_stride(bool is_output, const View& of) const {
    return grid_->piece_bytes(is_output, of) / static_cast<int64_t>(sizeof(T));
  }

  template <class T>
  Parts parts(bool is_output, const View& of, int64_t channels) const {
    if (of.kind != View::Pieces::Parts) return {Divisor(channels)};
    return {Divisor(channels / of.pieces), piece_stride<T>(is_output, of)};
  }

  template <class T>
  Tiled<T> plain(bool is_output, int index) const {
    if (grid_ == nullptr)
      return reinterpret_cast<T*>((is_output ? call_.at.outputs : call_.at.inputs)[index]);
    const View of = view(is_output, index);
    grid_->require_plain(of);
    Tiled<T> tiles = run<T>(is_output, of.first);
    tiles.slice_stride = piece_stride<T>(is_output, of);
    return tiles;
  }

  const Call& call_;
  const TileGrid* grid_;
};

}  // namespace isotrain::cuda
