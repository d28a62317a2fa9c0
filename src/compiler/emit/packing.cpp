#include "compiler/emit/packing.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

namespace isotrain {

namespace {

/// Ranges of bytes in rising order, merged where they touch.
class Taken {
 public:
  void add(int64_t begin, int64_t end) {
    const auto first = std::ranges::lower_bound(ranges_, begin, {}, &Bytes::end);
    const auto after = std::ranges::upper_bound(first, ranges_.end(), end, {}, &Bytes::begin);
    if (first == after) return static_cast<void>(ranges_.insert(first, {begin, end}));
    *first = {std::min(begin, first->begin), std::max(end, std::prev(after)->end)};
    ranges_.erase(first + 1, after);
  }

  /// The lowest offset from `from` on at which `bytes` are free.
  int64_t gap(int64_t from, int64_t bytes) const {
    for (auto next = std::ranges::upper_bound(ranges_, from, {}, &Bytes::end);
         next != ranges_.end() && next->begin < from + bytes; ++next)
      from = next->end;
    return from;
  }

 private:
  struct Bytes {
    int64_t begin, end;
  };
  std::vector<Bytes> ranges_;
};

/// A segment tree over time, so that all that lives beside an item is in a few sets.
class Occupancy {
 public:
  explicit Occupancy(int moments)
      : leaves_(static_cast<int>(std::bit_ceil<unsigned>(moments))), nodes_(2 * leaves_) {}

  void place(Lifetime& item) {
    beside_.clear();
    grown_.clear();
    visit(1, 0, leaves_, item);
    item.offset = 0;
    for (int64_t before = -1; std::exchange(before, item.offset) != item.offset;) {
      for (const Taken* taken : beside_) item.offset = taken->gap(item.offset, item.bytes);
    }
    for (Taken* taken : grown_) taken->add(item.offset, item.offset + item.bytes);
  }

 private:
  struct Node {
    Taken throughout;  ///< by items that cover all of its span, and not all of its parent's
    Taken sometimes;   ///< by those, and by the items of the nodes below
  };

  void visit(int index, int begin, int end, const Lifetime& item) {
    if (item.last < begin || end <= item.first) return;
    Node& node = nodes_[index];
    grown_.push_back(&node.sometimes);
    if (item.first <= begin && end - 1 <= item.last) {
      beside_.push_back(&node.sometimes);
      grown_.push_back(&node.throughout);
      return;
    }
    beside_.push_back(&node.throughout);
    visit(2 * index, begin, (begin + end) / 2, item);
    visit(2 * index + 1, (begin + end) / 2, end, item);
  }

  int leaves_;
  std::vector<Node> nodes_;
  std::vector<const Taken*> beside_;
  std::vector<Taken*> grown_;
};

}  // namespace

int64_t pack(std::vector<Lifetime>& items) {
  if (items.empty()) return 0;
  std::vector<int> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-items[i].bytes, i); });

  Occupancy occupancy(std::ranges::max(items, {}, &Lifetime::last).last + 1);
  int64_t total_bytes = 0;
  for (const int index : order) {
    Lifetime& item = items[index];
    item.offset = 0;
    if (item.bytes > 0) occupancy.place(item);
    total_bytes = std::max(total_bytes, item.offset + item.bytes);
  }
  return total_bytes;
}

}  // namespace isotrain
