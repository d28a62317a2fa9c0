#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

/// A Python pickle of protocol 2 to 5, read as data: dictionaries, lists, numbers, strings and
/// NumPy arrays of bytes. Nothing in it is executed, and it may name nothing but NumPy's
/// constructors. Every failure is an InputError with the reason alone.
class Pickle {
 public:
  /// `bytes` must outlive it.
  explicit Pickle(std::string_view bytes);

  // These look up a key of the dictionary at the top.
  bool has(std::string_view key) const;
  std::vector<int> integers(std::string_view key) const;
  std::vector<std::string> strings(std::string_view key) const;
  /// The bytes of a matrix with `columns` columns, row by row.
  std::string matrix(std::string_view key, std::int64_t columns) const;

 private:
  struct Node {
    enum class Kind : std::uint8_t {
      Other,
      Integer,
      Text,
      Bytes,
      Sequence,
      Dictionary,
      Name,
      Object
    };

    Kind kind = Kind::Other;
    std::int64_t number = 0;
    std::string_view text = {};
    std::vector<int> items =
        {};  ///< a dictionary's keys and values by turns; an object's arguments and state
  };

  class Parser;

  const Node* find(std::string_view key) const;
  const Node& entry(std::string_view key, Node::Kind kind) const;

  std::vector<Node> nodes_;
  int top_ = 0;
};

}  // namespace isotrain
