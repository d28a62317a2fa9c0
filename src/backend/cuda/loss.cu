#include <limits>

#include "backend/common/formulas.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/loops.cuh"
#include "ir/ops/loss.h"
#include "ir/step_control.h"

namespace isotrain::cuda {

namespace {

template <class T>
struct CrossEntropyKernel {
  static void run(const CrossEntropy& op, const Call& call) {
    const auto smoothing = static_cast<float>(op.smoothing);
    const auto classes = static_cast<int>(call.tiles.inputs[0].c);
    const T* all_logits = call.in<T>(0);
    const auto* control = call.in<StepControl>(1);
    const auto* labels = call.in<std::int32_t>(2);
    float* scores = call.out(0);
    T* dlogits = call.outputs() == 2 ? call.out<T>(1) : nullptr;
    for_each_row(call.at.stream, call.tiles.inputs[0].n, [=] __device__(int64_t sample, Warp warp) {
      const auto logit = [&](int c) {
        return static_cast<float>(all_logits[sample * classes + c]);
      };
      const int label = labels[sample];
      float largest = -std::numeric_limits<float>::infinity();
      for (int c = warp.lane; c < classes; c += kWarpSize) largest = std::max(largest, logit(c));
      largest = Warp::max(largest);

      const float of_label =
          logit(label >= 0 && label < classes ? label : 0);  // a rehearsal has no labels
      float sum = 0;
      float total = 0;
      int rank = 0;
      for (int c = warp.lane; c < classes; c += kWarpSize) {
        sum += softmax_weight(logit(c), largest);
        total += logit(c) - largest;
        rank += outranks(logit(c), c, of_label, label) ? 1 : 0;
      }
      sum = Warp::sum(sum);
      total = Warp::sum(total);
      rank = Warp::sum(rank);
      if (warp.lane == 0) {
        scores[2 * sample] = smoothed_loss(std::log(sum), of_label - largest,
                                           total / static_cast<float>(classes), smoothing);
        scores[2 * sample + 1] = static_cast<float>(rank);
      }

      const float weight = control->sample_weight * control->loss_scale;
      for (int c = warp.lane; dlogits != nullptr && c < classes; c += kWarpSize) {
        dlogits[sample * classes + c] =
            T((softmax_weight(logit(c), largest) / sum -
               smoothed_target(c == label ? 1.0F : 0.0F, smoothing, classes)) *
              weight);
      }
    });
  }
};

template <class T>
struct SoftCrossEntropyKernel {
  static void run(const SoftCrossEntropy& op, const Call& call) {
    const auto smoothing = static_cast<float>(op.smoothing);
    const auto classes = static_cast<int>(call.tiles.inputs[0].c);
    const T* all_logits = call.in<T>(0);
    const auto* control = call.in<StepControl>(1);
    const float* all_targets = call.in(2);
    float* scores = call.out(0);
    T* dlogits = call.outputs() == 2 ? call.out<T>(1) : nullptr;
    for_each_row(call.at.stream, call.tiles.inputs[0].n, [=] __device__(int64_t sample, Warp warp) {
      const auto logit = [&](int c) {
        return static_cast<float>(all_logits[sample * classes + c]);
      };
      const float* targets = all_targets + sample * classes;
      float largest = -std::numeric_limits<float>::infinity();
      float likeliest = largest;
      for (int c = warp.lane; c < classes; c += kWarpSize) {
        largest = std::max(largest, logit(c));
        likeliest = targets[c] > likeliest ? targets[c] : likeliest;
      }
      largest = Warp::max(largest);
      likeliest = Warp::max(likeliest);
      int label = classes - 1;
      for (int c = warp.lane; c < label; c += kWarpSize)
        label = targets[c] == likeliest ? c : label;
      label = -Warp::max(-label);
      float sum = 0;
      float mass = 0;
      float expected = 0;
      int rank = 0;
      for (int c = warp.lane; c < classes; c += kWarpSize) {
        const float target = smoothed_target(targets[c], smoothing, classes);
        sum += softmax_weight(logit(c), largest);
        mass += target;
        expected += target * (logit(c) - largest);
        rank += outranks(logit(c), c, logit(label), label) ? 1 : 0;
      }
      sum = Warp::sum(sum);
      mass = Warp::sum(mass);
      expected = Warp::sum(expected);
      rank = Warp::sum(rank);
      if (warp.lane == 0) {
        scores[2 * sample] = mass * std::log(sum) - expected;
        scores[2 * sample + 1] = static_cast<float>(rank);
      }
      const float weight = control->sample_weight * control->loss_scale;
      for (int c = warp.lane; dlogits != nullptr && c < classes; c += kWarpSize) {
        dlogits[sample * classes + c] = T((mass * (softmax_weight(logit(c), largest) / sum) -
                                           smoothed_target(targets[c], smoothing, classes)) *
                                          weight);
      }
    });
  }
};

template <class T>
struct OutputLossKernel {
  static void run(const Call& call) {
    const Shape shape = call.tiles.inputs[0];
    const int64_t length = shape.elements() / shape.n;
    const T* outputs = call.in<T>(0);
    const auto* control = call.in<StepControl>(1);
    const float* targets = call.inputs() == 3 ? call.in(2) : nullptr;
    float* scores = call.out(0);
    T* doutputs = call.outputs() == 2 ? call.out<T>(1) : nullptr;
    for_each_row(call.at.stream, shape.n, [=] __device__(int64_t sample, Warp warp) {
      const float weight = (targets != nullptr ? control->sample_weight : 1) * control->loss_scale;
      double loss = 0;
      for (int64_t i = sample * length + warp.lane; i < (sample + 1) * length; i += kWarpSize) {
        const auto output = static_cast<float>(outputs[i]);
        const LossTerm term = targets != nullptr
                                  ? squared_error(output, targets[i], static_cast<float>(length))
                                  : LossTerm{output, 1};
        loss += term.loss;
        if (doutputs != nullptr) doutputs[i] = T(term.slope * weight);
      }
      loss = Warp::sum(loss);
      if (warp.lane < 2)
        scores[2 * sample + warp.lane] = warp.lane == 0 ? static_cast<float>(loss) : -1;
    });
  }
};

void cross_entropy(const CrossEntropy& op, const Call& call) {
  dispatch_type<CrossEntropyKernel>(call.tiles.inputs[0].type, op, call);
}
void soft_cross_entropy(const SoftCrossEntropy& op, const Call& call) {
  dispatch_type<SoftCrossEntropyKernel>(call.tiles.inputs[0].type, op, call);
}

void output_loss(const OutputLoss& /*op*/, const Call& call) {
  dispatch_type<OutputLossKernel>(call.tiles.inputs[0].type, call);
}

}  // namespace

void add_loss(KernelTable& table) {
  table.add(cross_entropy);
  table.add(soft_cross_entropy);
  table.add(output_loss);
}

}  // namespace isotrain::cuda
