#pragma once

#include <map>
#include <string>

#include "compiler/plan.h"
#include "sim/costs/gpu_model.h"

namespace isotrain {

/// Where a cost comes from.
enum class Source : uint8_t {
  Measured,
  Scaled,  ///< from the same op at another size
  Roofline,
};
inline constexpr std::array kSourceNames{"measured", "scaled", "roofline"};

struct LocalCost {
  double seconds = 0;
  Source source = Source::Roofline;
};

/// The key under which a calibration holds a kernel or a copy, and the bytes that it moves.
std::pair<std::string, int64_t> calibration_entry(const Plan& plan, const Instruction& instruction);

/// The precision in which a kernel multiplies: its peak among a cluster's figures, and that key.
Peak peak_for(const Kernel& kernel);

/// How long kernels and copies take on one device that has nothing else to do.
class KernelCosts {
 public:
  explicit KernelCosts(const Cluster& cluster);

  LocalCost of(const Kernel& kernel, bool on_host = false) const;
  LocalCost of_copy(StreamId stream, int64_t bytes) const;

 private:
  std::optional<LocalCost> calibrated(const std::string& key, int64_t bytes, bool scales) const;
  double gemm_seconds(const Kernel& kernel) const;
  std::optional<double> product_seconds(const Kernel& kernel) const;
  std::optional<double> related_seconds(const Kernel& kernel) const;
  double gpu_seconds(const Kernel& kernel) const;
  double roofline_seconds(const Kernel& kernel) const;
  double memory_seconds(int64_t bytes) const;

  const Cluster& cluster_;
  std::map<std::string, std::map<double, double>>
      sizes_;  ///< of each op: from bytes to microseconds
};

}  // namespace isotrain
