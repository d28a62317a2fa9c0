#include "sim/events.h"

#include <limits>
#include <numeric>
#include <queue>

namespace isotrain {

class Events::Run {
 public:
  Run(Events& events, int resources)
      : activities_(events.activities_),
        unmet_(activities_.size()),
        first_successor_(activities_.size() + 1),
        successors_(events.edges_.size()),
        load_(resources),
        buckets_(events.buckets_),
        saved_(events.buckets_),
        slowdowns_(events.slowdowns_) {
    for (const auto& [earlier, later] : events.edges_) {
      ++first_successor_[earlier];
      ++unmet_[later];
    }
    std::partial_sum(first_successor_.begin(), first_successor_.end(), first_successor_.begin());
    for (const auto& [earlier, later] : events.edges_)
      successors_[--first_successor_[earlier]] = later;
  }

  bool to_the_end() {
    for (int number = 0; number < count_of(activities_); ++number) {
      if (unmet_[number] == 0) begin(number);
    }
    while (!timers_.empty() || !moving_.empty()) {
      advance_to(std::min(share_out(), timers_.empty() ? kNever : timers_.top().first));
      while (!timers_.empty() && timers_.top().first <= now_) {
        const int number = timers_.top().second;
        timers_.pop();
        if (shares(activities_[number])) {
          moving_.push_back({number, spend_savings(activities_[number])});
        } else {
          end(number);
        }
      }
    }
    return ended_ == count_of(activities_);
  }

 private:
  static constexpr double kNever = std::numeric_limits<double>::infinity();

  struct Moving {
    int number;
    double left_seconds;  ///< at full pace
    double slowdown = 1;
    double due = 0;
  };

  static bool shares(const Activity& activity) {
    return activity.moving_seconds > 0 && !activity.demands.empty();
  }

  void begin(int number) {
    Activity& activity = activities_[number];
    activity.begin = now_;
    timers_.emplace(
        now_ + activity.latency_seconds + (shares(activity) ? 0 : activity.moving_seconds), number);
  }

  /// Returns what is left to move. Only buckets and what is as full as they are can go faster.
  double spend_savings(const Activity& activity) {
    double gain = 0;
    double filling = 0;  // of the buckets
    for (const Demand& demand : activity.demands) {
      const auto saved = saved_.find(demand.resource);
      if (saved == saved_.end()) continue;
      gain = filling > 0 ? std::min(gain, saved->second) : saved->second;
      filling = std::max(filling, demand.seconds);
    }
    for (const Demand& demand : activity.demands)
      gain = std::min(
          gain, demand.seconds < filling ? activity.moving_seconds - demand.seconds : filling);
    for (const Demand& demand : activity.demands) {
      if (const auto saved = saved_.find(demand.resource); saved != saved_.end())
        saved->second -= gain;
    }
    return activity.moving_seconds - gain;
  }

  void end(int number) {
    activities_[number].end = now_;
    ++ended_;
    for (int i = first_successor_[number]; i < first_successor_[number + 1]; ++i) {
      if (--unmet_[successors_[i]] == 0) begin(successors_[i]);
    }
  }

  template <class Visit>
  void for_each_demand(Visit visit) {
    for (Moving& each : moving_) {
      for (const Demand& demand : activities_[each.number].demands)
        visit(each, demand, load_[demand.resource]);
    }
  }

  /// Sets each moving activity's pace, and returns when the first of them ends.
  double share_out() {
    for (const auto& bucket : buckets_) load_[bucket.first] = 0;
    for_each_demand([](Moving& each, const Demand&, double& load) {
      load = 0;
      each.slowdown = 1;
    });
    for_each_demand([&](const Moving& each, const Demand& demand, double& load) {
      load += demand.seconds / activities_[each.number].moving_seconds;
    });
    for_each_demand([&](Moving& each, const Demand& demand, double load) {
      const auto own = slowdowns_.find(demand.resource);
      each.slowdown = std::max(each.slowdown, own == slowdowns_.end() ? load : own->second(load));
    });
    double first = kNever;
    for (Moving& each : moving_) {
      each.due = now_ + each.left_seconds * each.slowdown;
      first = std::min(first, each.due);
    }
    return first;
  }

  void advance_to(double time) {
    for (auto& [resource, saved] : saved_) {
      if (load_[resource] == 0) saved = std::min(saved + time - now_, buckets_.at(resource));
    }
    now_ = time;
    for (Moving& each : moving_) {
      each.left_seconds = (each.due - now_) / each.slowdown;
      if (each.due <= now_) end(each.number);
    }
    std::erase_if(moving_, [&](const Moving& each) { return each.due <= now_; });
  }

  using Timer = std::pair<double, int>;

  std::vector<Activity>& activities_;
  std::vector<int> unmet_;
  std::vector<int> first_successor_;
  std::vector<int> successors_;
  std::vector<double> load_;
  const std::map<int, double>& buckets_;
  std::map<int, double> saved_;
  const std::map<int, std::function<double(double)>>& slowdowns_;
  std::priority_queue<Timer, std::vector<Timer>, std::greater<>> timers_;
  std::vector<Moving> moving_;
  double now_ = 0;
  int ended_ = 0;
};

int Events::add(Activity activity) {
  activities_.push_back(std::move(activity));
  return count_of(activities_) - 1;
}

void Events::order(int earlier, int later) {
  if (earlier >= 0) edges_.emplace_back(earlier, later);
}

bool Events::run(int resources) { return Run(*this, resources).to_the_end(); }

}  // namespace isotrain
