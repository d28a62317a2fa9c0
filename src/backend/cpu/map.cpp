#include "ir/primitives/map.h"

#include "backend/cpu/kernels.h"
#include "backend/cpu/strided.h"
#include "base/numerics/rounding.h"

namespace isotrain::cpu {

namespace {

/// Runs a program over pieces of a tile that stay in the first-level cache, a step at a time.
class MapKernel {
 public:
  MapKernel(const Map& op, Signature tiles) : program_(op.program), tiles_(std::move(tiles)) {
    for (int i = 0; i < program_.inputs; ++i)
      broadcasts_.emplace_back(op, i, tiles_.inputs[i], tiles_.outputs[0]);
  }

  void operator()(const Addresses& at) const {
    for (auto [first, end] = at.part.of(tiles_.outputs[0].elements(), 16); first < end;) {
      int64_t count = std::min(kPiece, end - first);
      for (int i = 0; i < program_.inputs; ++i) {
        if (!has_long_runs(i)) continue;
        const int64_t length = broadcasts_[i].view.last().size;
        count = std::min(count, length - first % length);
      }
      run(at, first, count);
      first += count;
    }
  }

 private:
  static constexpr int64_t kPiece = 512;
  static constexpr int kValues = kMostMapInputs + kMostMapSteps;

  static void read(DType type, const std::byte* tile, int64_t first, std::span<float> to) {
    const std::byte* from = tile + first * bytes_of(type);
    if (type == DType::I32) {
      std::copy_n(reinterpret_cast<const int32_t*>(from), to.size(), to.begin());
    } else if (type == DType::U8) {
      std::copy_n(reinterpret_cast<const uint8_t*>(from), to.size(), to.begin());
    } else {
      widen(type, from, to);
    }
  }

  bool repeats(int input) const {
    return tiles_.inputs[input].elements() < tiles_.outputs[0].elements();
  }

  /// Such a view is read where it lies, and a piece ends with its run.
  bool has_long_runs(int input) const {
    const Broadcast& of = broadcasts_[input];
    return !of.is_dense && tiles_.inputs[input].type == DType::F32 && of.view.last().stride == 1 &&
           of.view.last().size >= kPiece / 2 && !repeats(input);
  }

  /// Of an input that is dense or has long runs.
  const float* address(int input, const std::byte* tile, int64_t element) const {
    const auto* floats = reinterpret_cast<const float*>(tile);
    const auto& [is_dense, sample_stride, view] = broadcasts_[input];
    if (is_dense) return floats + element;
    const int64_t sample = tiles_.outputs[0].sample_elements();
    return floats + element / sample * sample_stride +
           view.source(static_cast<int>(element % sample));
  }

  /// Returns where the piece lies: in the tile, or in `room`.
  const float* fetch(int input, const std::byte* tile, int64_t first, std::span<float> room) const {
    const DType type = tiles_.inputs[input].type;
    const auto& [is_dense, sample_stride, view] = broadcasts_[input];
    if ((is_dense && type == DType::F32) || has_long_runs(input))
      return address(input, tile, first);
    if (is_dense) read(type, tile, first, room);
    const int64_t sample = tiles_.outputs[0].sample_elements();
    for (int64_t done = 0; !is_dense && done < std::ssize(room);) {
      const int64_t element = (first + done) % sample;
      const int64_t end = std::min(sample, element + std::ssize(room) - done);
      const std::byte* source = tile + (first + done) / sample * sample_stride * bytes_of(type);
      float* to = &room[done];
      done += end - element;
      if (type == DType::F32) {
        read_view(view, reinterpret_cast<const float*>(source), element, end, to);
        continue;
      }
      const int64_t stride = view.last().stride;
      for_each_run(view, element, end, [&](int64_t own, int64_t place, int64_t length) {
        const int64_t at_once = stride == 1 ? length : 1;
        for (int64_t i = 0; i < length; i += at_once)
          read(type, source, place + i * stride, std::span(to + (own - element) + i, at_once));
      });
    }
    return room.data();
  }

  void compute(const MapStep& step, const std::array<const float*, kValues>& values, int64_t first,
               std::span<float> to) const {
    const auto operand = [&](int i) {
      return i < step.arity() ? values[step.operands[i]] : to.data();
    };
    const float* x = operand(0);
    const float* y = operand(1);
    const float* z = operand(2);
    if (step.kind == MapStep::Kind::Constant) std::ranges::fill(to, step.a);
    for (int64_t i = 0; step.kind == MapStep::Kind::Iota && i < std::ssize(to); ++i)
      to[i] = static_cast<float>((first + i) % tiles_.outputs[0].sample_elements());
    if (step.kind == MapStep::Kind::Round) {
      std::copy_n(x, to.size(), to.begin());
      round_to(static_cast<DType>(step.function), to);
    }
    apply_step(step, x, y, z, to);
  }

  /// Asks for one step's share of a later piece, so that memory is not idle while it computes.
  void look_ahead(const Addresses& at, int64_t first, int64_t count, int step) const {
    constexpr int kLine = 16;
    const auto [begin, end] = KernelPart{step, count_of(program_.steps)}.of(count, kLine);
    const auto ask = [floats = end - begin](const float* from) {
      for (int64_t i = 0; i < floats; i += kLine) __builtin_prefetch(from + i);
    };
    for (int i = 0; i < program_.inputs; ++i) {
      if (broadcasts_[i].is_dense || has_long_runs(i)) ask(address(i, at.inputs[i], first + begin));
    }
    for (const std::byte* tile : at.outputs)
      ask(reinterpret_cast<const float*>(tile) + first + begin);
  }

  void run(const Addresses& at, int64_t first, int64_t count) const {
    alignas(64) std::array<std::array<float, kPiece>, kValues> rooms;
    std::array<const float*, kValues> values{};
    for (int i = 0; i < program_.inputs; ++i)
      values[i] = fetch(i, at.inputs[i], first, std::span(rooms[i]).first(count));
    int steps_done = 0;
    for (int value = program_.inputs; const MapStep& step : program_.steps) {
      if (looks_ahead_) look_ahead(at, first + 2 * kPiece, count, steps_done++);
      const auto output = std::ranges::find(program_.results, value) - program_.results.begin();
      const bool is_stored =
          output < std::ssize(program_.results) && tiles_.outputs[output].type == DType::F32;
      float* to =
          is_stored ? reinterpret_cast<float*>(at.outputs[output]) + first : rooms[value].data();
      compute(step, values, first, std::span(to, count));
      values[value++] = to;
    }
    for (size_t i = 0; i < program_.results.size(); ++i) {
      const DType type = tiles_.outputs[i].type;
      const float* result = values[program_.results[i]];
      std::byte* to = at.outputs[i] + first * bytes_of(type);
      if (to != reinterpret_cast<const std::byte*>(result))
        narrow(type, std::span(result, count), to);
    }
  }

  MapProgram program_;
  Signature tiles_;
  std::vector<Broadcast> broadcasts_;
  /// A single step would ask for all of a piece at once, which is more than the core takes.
  bool looks_ahead_ = (program_.steps.size() > 1 && tiles_.outputs[0].type == DType::F32 &&
                       tiles_.outputs[0].elements() > 64 * kPiece);
};

}  // namespace

void apply_step(const MapStep& step, const float* x, const float* y, const float* z,
                std::span<float> to) {
  visit_formula(step, [=, result = to.data(), count = std::ssize(to)](auto formula) {
  // Several vectors at a time, so that the core has work while one waits for a step.
#pragma omp simd simdlen(32)
    for (int64_t i = 0; i < count; ++i) result[i] = formula(x[i], y[i], z[i]);
  });
}

void add_map(KernelTable& table) {
  table.add_prepared<Map>(
      [](const Map& op, const Signature& tiles) { return MapKernel(op, tiles); });
}

}  // namespace isotrain::cpu
