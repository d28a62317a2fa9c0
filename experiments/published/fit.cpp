#include "experiments/published/fit.h"

#include <Eigen/Cholesky>
#include <fmt/format.h>

namespace isotrain {

/// Levenberg-Marquardt on the logarithms.
void fit(const std::vector<Unknown>& unknowns, int count, const std::function<double(int)>& ratio,
         bool quiet, double least_gain) {
  constexpr int kSteps = 30;
  constexpr double kNudge = 0.02;
  const auto size = std::ssize(unknowns);
  Eigen::VectorXd at(size);
  Eigen::VectorXd most(size);
  for (int i = 0; i < size; ++i) {
    at[i] = std::log(*unknowns[i].value);
    most[i] = std::log(unknowns[i].most);
  }
  // A residual's square is about the size of the error, so that a few far rows do not rule the fit.
  const auto residuals = [&](const Eigen::VectorXd& logarithms) {
    for (int i = 0; i < size; ++i) *unknowns[i].value = std::exp(logarithms[i]);
    Eigen::VectorXd all(count);
    for (int row = 0; row < count; ++row) {
      const double error = std::log(ratio(row));
      all[row] = error / std::sqrt(std::hypot(error, 0.03));
    }
    return all;
  };
  const Eigen::MatrixXd identity = Eigen::MatrixXd::Identity(size, size);
  Eigen::VectorXd here = residuals(at);
  double damping = 1e-3 * count;
  for (int step = 0; step < kSteps; ++step) {
    Eigen::MatrixXd slopes(count, size);
    for (int i = 0; i < size; ++i)
      slopes.col(i) = (here - residuals(at - kNudge * identity.col(i))) / kNudge;
    // For a few unknowns, Eigen's blocked products only take long to compile.
    const Eigen::MatrixXd normal = slopes.transpose().lazyProduct(slopes) + damping * identity;
    const Eigen::VectorXd gradient = slopes.transpose().lazyProduct(here);
    const Eigen::VectorXd next = (at - normal.ldlt().solve(gradient)).cwiseMin(most);
    const Eigen::VectorXd there = residuals(next);
    const bool gains = there.squaredNorm() < here.squaredNorm();
    damping *= gains ? 0.5 : 8;
    if (damping > 10.0 * count) break;
    if (!gains) continue;
    if (there.squaredNorm() > (1 - least_gain) * here.squaredNorm()) step = kSteps;
    at = next;
    here = there;
  }
  residuals(at);
  for (const Unknown& unknown : unknowns) {
    if (!quiet) fmt::print("{} = {:.3g}\n", unknown.name, *unknown.value);
  }
}

}  // namespace isotrain
