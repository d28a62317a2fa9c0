#include "data/pickle.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/integers.h"
#include "base/text_file.h"

namespace isotrain {

/// The pickle machine: a stack, marks on it, and a memo. Python's pickletools documents the codes.
class Pickle::Parser {
 public:
  Parser(std::string_view bytes, std::vector<Node>& nodes) : unread_(bytes), nodes_(nodes) {}

  int run() {
    if (!unread_.starts_with('\x80')) refuse("it is not a pickle of protocol 2 or later");
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) {
      if (!read_scalar(code) && !read_container(code) && !read_bookkeeping(code)) {
        refuse("it has the pickle code {:#04x}, which plain data does not need",
               static_cast<uint8_t>(code));
      }
    }
    return pop();
  }

 private:
  using Kind = Node::Kind;
  static constexpr size_t kMostNodes = 1 << 22;

  std::string_view take(uint64_t count) {
    if (count > unread_.size()) refuse("it ends early");
    return std::exchange(unread_, unread_.substr(count)).substr(0, count);
  }

  uint64_t number(int bytes) {
    const std::string_view digits = take(bytes);
    uint64_t value = 0;
    for (size_t i = digits.size(); i-- > 0;) value = value << 8U | static_cast<uint8_t>(digits[i]);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(unread_.find('\n'));
    take(1);
    return text;
  }

  /// The memo lets two bytes name an object again, so few objects can still make many items.
  void count_items(const std::vector<int>& items) {
    items_ += items.size();
    if (items_ > kMostNodes) refuse("its containers have over {} items", kMostNodes);
  }

  bool push(Node node) {
    if (nodes_.size() >= kMostNodes) refuse("it has over {} objects", kMostNodes);
    count_items(node.items);
    stack_.push_back(count_of(nodes_));
    nodes_.push_back(std::move(node));
    return true;
  }

  int top() const {
    if (stack_.empty()) refuse("it takes more from its stack than it has put there");
    return stack_.back();
  }

  int pop() { return pop_last(1)[0]; }

  std::vector<int> pop_last(size_t count) {
    if (count > stack_.size()) refuse("it takes more from its stack than it has put there");
    std::vector<int> items(stack_.end() - static_cast<int64_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<int> pop_to_mark() {
    if (marks_.empty()) refuse("it lacks a mark");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop_last(count);
  }

  bool extend(const std::vector<int>& items) {
    count_items(items);
    std::vector<int>& own = nodes_[top()].items;
    own.insert(own.end(), items.begin(), items.end());
    return true;
  }

  bool push_name(std::string_view module, std::string_view name) {
    const bool of_numpy =
        (module == "numpy" || module.starts_with("numpy.")) &&
        (name == "_reconstruct" || name == "ndarray" || name == "dtype" || name == "_frombuffer");
    if (!of_numpy && (module != "_codecs" || name != "encode")) {
      refuse("it asks to run {}.{}, and nothing in a pickle is run", excerpt(module),
             excerpt(name));
    }
    return push({Kind::Name, 0, name});
  }

  bool read_scalar(char code) {
    switch (code) {
      case 'N':
        return push({});
      case 'G':
        return push({Kind::Other, 0, take(8)});
      case '\x88':
        return push({Kind::Integer, 1});
      case '\x89':
        return push({Kind::Integer, 0});
      case 'K':
        return push({Kind::Integer, static_cast<int64_t>(number(1))});
      case 'M':
        return push({Kind::Integer, static_cast<int64_t>(number(2))});
      case 'J':
        return push({Kind::Integer, static_cast<std::int32_t>(number(4))});
      case '\x8a':
        return push({Kind::Integer, static_cast<int64_t>(number(static_cast<int>(number(1))))});
      case 'U':
      case 'C':
        return push({Kind::Bytes, 0, take(number(1))});
      case 'T':
      case 'B':
        return push({Kind::Bytes, 0, take(number(4))});
      case '\x8e':
      case '\x96':
        return push({Kind::Bytes, 0, take(number(8))});
      case '\x8c':
        return push({Kind::Text, 0, take(number(1))});
      case 'X':
        return push({Kind::Text, 0, take(number(4))});
      default:
        return false;
    }
  }

  bool read_container(char code) {
    switch (code) {
      case '}':
        return push({Kind::Dictionary});
      case ']':
      case ')':
        return push({Kind::Sequence});
      case 't':
        return push({Kind::Sequence, 0, {}, pop_to_mark()});
      case '\x85':
      case '\x86':
      case '\x87':
        return push({Kind::Sequence, 0, {}, pop_last(code - '\x84')});
      case 'a':
      case 'b':
        return extend(pop_last(1));
      case 's':
        return extend(pop_last(2));
      case 'e':
      case 'u':
        return extend(pop_to_mark());
      case 'c': {
        const std::string_view module = line();
        return push_name(module, line());
      }
      case '\x93': {
        const std::vector<int> parts = pop_last(2);
        return push_name(nodes_[parts[0]].text, nodes_[parts[1]].text);
      }
      case 'R': {
        const std::vector<int> call = pop_last(2);
        const Node& arguments = nodes_[call[1]];
        // Python 3 writes bytes into protocol 2 as text, with a call that encodes it.
        if (nodes_[call[0]].text == "encode" && !arguments.items.empty())
          return push({Kind::Text, 0, nodes_[arguments.items[0]].text});
        return push({Kind::Object, 0, nodes_[call[0]].text, {call[1]}});
      }
      default:
        return false;
    }
  }

  bool read_bookkeeping(char code) {
    if (code == '\x80' || code == '\x95') {  // the protocol, and a frame's length
      take(code == '\x80' ? 1 : 8);
    } else if (code == '(') {
      marks_.push_back(stack_.size());
    } else if (code == 'q' || code == 'r' || code == '\x94') {
      const uint64_t key = code == '\x94' ? memo_.size() : number(code == 'q' ? 1 : 4);
      memo_[key] = top();
    } else if (code == 'h' || code == 'j') {
      const auto found = memo_.find(number(code == 'h' ? 1 : 4));
      if (found == memo_.end()) refuse("it refers to something that it has not stored");
      stack_.push_back(found->second);
    } else {
      return code == '\x98';  // a buffer is read-only
    }
    if (std::max({marks_.size(), stack_.size(), memo_.size()}) > kMostNodes)
      refuse("it has over {} objects", kMostNodes);
    return true;
  }

  std::string_view unread_;
  std::vector<Node>& nodes_;
  std::vector<int> stack_;
  std::vector<size_t> marks_;
  std::map<uint64_t, int> memo_;
  size_t items_ = 0;
};

namespace {

/// From UTF-8 that holds only the first 256 code points.
std::string latin1(std::string_view text) {
  std::string bytes;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto lead = static_cast<uint8_t>(text[i]);
    const bool two = lead >= 0xC0 && i + 1 < text.size();
    bytes += static_cast<char>(two ? lead << 6U | (static_cast<uint8_t>(text[++i]) & 0x3FU) : lead);
  }
  return bytes;
}

}  // namespace

Pickle::Pickle(std::string_view bytes) : top_(Parser(bytes, nodes_).run()) {
  if (nodes_[top_].kind != Node::Kind::Dictionary) refuse("it does not hold a dictionary");
}

const Pickle::Node* Pickle::find(std::string_view key) const {
  const std::vector<int>& items = nodes_[top_].items;
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    if (nodes_[items[i]].text == key) return &nodes_[items[i + 1]];
  }
  return nullptr;
}

bool Pickle::has(std::string_view key) const { return find(key) != nullptr; }

const Pickle::Node& Pickle::entry(std::string_view key, Node::Kind kind) const {
  const Node* found = find(key);
  if (found == nullptr || found->kind != kind) refuse("it has no usable '{}'", key);
  return *found;
}

std::vector<int> Pickle::integers(std::string_view key) const {
  std::vector<int> values;
  for (const int item : entry(key, Node::Kind::Sequence).items) {
    const Node& node = nodes_[item];
    if (node.kind != Node::Kind::Integer || !std::in_range<int>(node.number))
      refuse("its '{}' are not all small whole numbers", key);
    values.push_back(static_cast<int>(node.number));
  }
  return values;
}

std::vector<std::string> Pickle::strings(std::string_view key) const {
  constexpr size_t kLongest = 256;
  constexpr size_t kMost = 1 << 16;
  const std::vector<int>& items = entry(key, Node::Kind::Sequence).items;
  if (items.size() > kMost) refuse("it has over {} '{}'", kMost, key);
  std::vector<std::string> values;
  values.reserve(items.size());
  for (const int item : items) values.emplace_back(nodes_[item].text.substr(0, kLongest));
  return values;
}

std::string Pickle::matrix(std::string_view key, int64_t columns) const {
  // Either _reconstruct with the state (version, shape, type, by columns?, bytes), or
  // _frombuffer(bytes, type, shape, order).
  const Node& array = entry(key, Node::Kind::Object);
  const std::vector<int>& parts = nodes_[array.items.back()].items;
  const bool from_buffer = array.text == "_frombuffer";
  if (parts.size() != (from_buffer ? 4 : 5)) refuse("its '{}' is not an array", key);
  const Node& content = nodes_[parts[from_buffer ? 0 : 4]];
  const std::vector<int>& shape = nodes_[parts[from_buffer ? 2 : 1]].items;
  std::string bytes =
      content.kind == Node::Kind::Text ? latin1(content.text) : std::string(content.text);
  const int64_t rows = std::ssize(bytes) / columns;
  if (shape.size() != 2 || nodes_[shape[0]].number != rows || nodes_[shape[1]].number != columns ||
      rows * columns != std::ssize(bytes)) {
    refuse("its '{}' is not a matrix of bytes with {} columns", key, columns);
  }
  if (nodes_[parts[3]].number == 0 && nodes_[parts[3]].text != "F") return bytes;
  std::string by_rows(bytes.size(), '\0');
  for (int64_t i = 0; i < rows * columns; ++i) by_rows[i] = bytes[i % columns * rows + i / columns];
  return by_rows;
}

}  // namespace isotrain
