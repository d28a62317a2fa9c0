#pragma once

#include "backend/common/kernel_table.h"
#include "backend/cuda/batched.h"
#include "backend/cuda/views.cuh"

namespace isotrain::cuda {

// A launch takes all tiles of a `Batched` kernel: a block's y is its grain, and its z its slice.

/// A stream, and how many tiles a launch on it takes.
struct Where {
  Where(void* native) : stream(native) {}

  dim3 blocks(int64_t for_each_tile) const {
    return {static_cast<unsigned>(for_each_tile), grains, slices};
  }

  void* stream;
  unsigned grains = 1, slices = 1;
  bool is_backwards = false;  ///< see `Tiles::backwards`
};

/// The tiles of a call. An operand past its last is absent.
class Tiles : public Where {
 public:
  explicit Tiles(const Call& call) : Where(call.at.stream), call_(call), grid_(call.at.grid) {
    if (grid_ == nullptr) return;
    grains = grid_->op.grains;
    slices = grid_->op.slices;
  }

  /// The same tiles, which a launch takes from the end of the last to the start of the first. It so
  /// finds in cache what the launch before it has left there, and leaves what the next starts with.
  Tiles backwards() const {
    Tiles reversed = *this;
    reversed.is_backwards = true;
    return reversed;
  }

  /// Tiles that were found going forwards, in the order of these.
  template <class T>
  Tiled<T> ordered(const Tiled<T>& tiles) const {
    if (!is_backwards || !tiles) return tiles;
    return {tiles.first + ((grains - 1) * tiles.grain_stride + (slices - 1) * tiles.slice_stride),
            -tiles.grain_stride, -tiles.slice_stride};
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
    const FusedOperand from = view(false, index);
    Source<T> source = Source<T>::plain(run<const T>(false, from.first), input(index).c);
    for (int i = 1; from.kind == FusedOperand::Pieces::Terms && i < from.pieces; ++i)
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
    const FusedOperand to = view(true, index);
    if (to.is_plain()) return {out<T>(index), {Divisor(output(index).c)}, {}};
    return {run<T>(true, to.first), parts<T>(true, to, output(index).c),
            run<const T>(false, to.addend)};
  }

  /// A piece of each tile's workspace.
  Tiled<float> take(Workspace& workspace, int64_t floats) const {
    const int64_t stride = grid_ == nullptr ? 0 : grid_->workspace_bytes() / bytes_of(DType::F32);
    return ordered<float>({workspace.take<float>(floats), stride * slices, stride});
  }

  Workspace workspace(const Op& op) const { return {op, call_, DeviceKind::Cuda}; }

 private:
  FusedOperand view(bool is_output, int index) const {
    return grid_ == nullptr ? FusedOperand{}
                            : (is_output ? grid_->op.outputs : grid_->op.inputs)[index];
  }

  template <class T>
  Tiled<T> run(bool is_output, int number, int64_t slice_stride = 0) const {
    const TileGrid::Run all = grid_->run(is_output, number);
    return ordered<T>({reinterpret_cast<T*>(all.first),
                       all.grain_bytes / static_cast<int64_t>(sizeof(T)), slice_stride});
  }

  template <class T>
  int64_t piece_stride(bool is_output, const FusedOperand& of) const {
    return grid_->piece_bytes(is_output, of) / static_cast<int64_t>(sizeof(T));
  }

  template <class T>
  Parts parts(bool is_output, const FusedOperand& of, int64_t channels) const {
    if (of.kind != FusedOperand::Pieces::Parts) return {Divisor(channels)};
    return {Divisor(channels / of.pieces), piece_stride<T>(is_output, of)};
  }

  template <class T>
  Tiled<T> plain(bool is_output, int index) const {
    if (grid_ == nullptr)
      return reinterpret_cast<T*>((is_output ? call_.at.outputs : call_.at.inputs)[index]);
    const FusedOperand of = view(is_output, index);
    grid_->require_plain(of);
    return run<T>(is_output, of.first, piece_stride<T>(is_output, of));
  }

  const Call& call_;
  const TileGrid* grid_;
};

}  // namespace isotrain::cuda
