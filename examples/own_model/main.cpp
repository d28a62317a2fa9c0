// Trains a residual MLP to tell three spiral arms apart, and writes its log.
//   [mpirun -np N] own-model LAYOUT LOG.h5

#include <isotrain/isotrain.h>

#include <cmath>
#include <cstdio>
#include <numbers>

namespace {

using isotrain::Activation;
using isotrain::Net;

constexpr int kArms = 3;
constexpr int kPoints = 96;
constexpr int kWidth = 32;
constexpr int kSteps = 100;

// Written for one device. A pipeline may cut it between blocks, and --tp divides the split layers.
Activation forward(Net& net, Activation x) {
  x = net.linear("embed", net.block("embed", x), kWidth);
  for (const std::string name : {"first", "second"}) {
    x = net.block(name, x);
    const Activation hidden =
        net.linear(name + ".up", x, 2 * kWidth, {.split = true, .gelu = true});
    x = net.add(x, net.linear(name + ".down", hidden, kWidth));
  }
  return net.linear("head", net.block("head", x), kArms);
}

void train(const char* layout, const char* log) {
  std::vector<float> points;
  std::vector<int> arms;
  for (int i = 0; i < kPoints; ++i) {
    const float radius = 0.3F + 2.0F * static_cast<float>(i) / kPoints;
    const float angle = 2 * (radius + std::numbers::pi_v<float> * static_cast<float>(i) / kArms);
    points.insert(points.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    arms.push_back(i % kArms);
  }

  const isotrain::World world = isotrain::World::mpi();
  isotrain::Session session(
      {{.channels = 2}, isotrain::Loss::CrossEntropy, forward},
      {.job = "--batch-size 96 --grain 24 --opt adam --lr 0.01", .layout = layout}, world);
  isotrain::StepReport last;
  for (int step = 0; step < kSteps; ++step) last = session.step(points, arms);
  session.write_log(log);
  if (world.is_root())
    std::printf("loss %.6f, %d of %d right\n", last.loss, static_cast<int>(last.correct), kPoints);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: own-model LAYOUT LOG.h5\n", stderr);
    return 2;
  }
  try {
    train(argv[1], argv[2]);
  } catch (const isotrain::InputError& error) {
    std::fprintf(stderr, "own-model: %s\n", error.what());
    return 2;
  }
}
