#pragma once

#include <functional>
#include <map>
#include <vector>

#include "base/integers.h"

namespace isotrain {

/// A discrete-event simulation of activities that follow each other and share resources. It knows
/// nothing of plans.
///
/// An activity begins when all before it have ended. It waits out its latency, and then moves.
/// While the moving activities ask more of a resource than it has, each is slowed by that factor;
/// one that uses several resources goes at the pace of the fullest.
class Events {
 public:
  struct Demand {
    int resource;
    double seconds;  ///< for which the activity would fill it
  };

  struct Activity {
    double latency_seconds = 0;
    double moving_seconds = 0;
    std::vector<Demand> demands = {};
    double begin = 0;
    double end = 0;
  };

  /// Returns its number.
  int add(Activity activity);
  Activity& operator[](int number) { return activities_[number]; }
  const Activity& operator[](int number) const { return activities_[number]; }

  /// `earlier` may be -1, for nothing.
  void order(int earlier, int later);

  /// Makes a resource a token bucket. It saves up to so much of its idle time, by which the next
  /// activity is shorter. It starts full.
  void save_up(int resource, double seconds) { buckets_[resource] = seconds; }

  /// For a resource that cannot be shared perfectly: how much slower activities are at each load.
  void slow_by(int resource, std::function<double(double load)> slowdown) {
    slowdowns_[resource] = std::move(slowdown);
  }

  /// Sets all begins and ends. Returns false if some activities wait for each other.
  bool run(int resources);

 private:
  class Run;

  std::vector<Activity> activities_;
  std::vector<std::pair<int, int>> edges_;
  std::map<int, double> buckets_;
  std::map<int, std::function<double(double)>> slowdowns_;
};

}  // namespace isotrain
