#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"

namespace isotrain {

/// The terms of each value's gradient, in the order in which they were emitted.
using GradientTerms = std::vector<std::vector<ValueId>>;

/// What `Op::differentiate` sees of one forward node.
class Backward {
 public:
  Backward(Graph& graph, Block& block, const Node& node, ValueId output_gradient,
           GradientTerms& terms)
      : graph_(graph),
        block_(block),
        node_(node),
        output_gradient_(output_gradient),
        terms_(terms) {}

  int inputs() const { return count_of(node_.inputs); }
  ValueId input(int index) const { return node_.inputs[index]; }
  ValueId output(int index) const { return node_.outputs[index]; }

  /// A copy, since new nodes move the values.
  Value value(ValueId id) const { return graph_.values[id]; }
  /// Whether an input needs a gradient.
  bool wants(int index) const { return graph_.values[input(index)].differentiable; }
  /// The gradient of output 0.
  ValueId output_gradient() const { return output_gradient_; }

  /// Appends a node whose outputs are the gradients of the inputs numbered `gradients_of`, unless
  /// none of those needs one.
  void emit(OpPtr op, std::vector<ValueId> operands, const std::vector<int>& gradients_of);

  /// The same, always, and with one more output on the way to another gradient, which it returns.
  ValueId emit_with(OpPtr op, std::vector<ValueId> operands, const std::vector<int>& gradients_of,
                    Value more);

  /// Appends a node on the way to a gradient. It runs for each tile of output 0, and its result is
  /// like that, but for what `reshape` changes.
  ValueId intermediate(OpPtr op, std::vector<ValueId> operands,
                       const std::function<void(Shape&)>& reshape = {});

  /// Says that the gradient of an input is the output's gradient itself.
  void pass_gradient_to(int index);

 private:
  void append_gradients(OpPtr op, std::vector<ValueId> operands,
                        const std::vector<int>& gradients_of);

  Graph& graph_;
  Block& block_;
  const Node& node_;
  ValueId output_gradient_;
  GradientTerms& terms_;
};

/// Fills in the backward nodes of every block, given that `output_gradient` is the gradient of
/// `output`. Where a value has several consumers, the order of the additions is fixed here, as
/// nodes.
void add_backward(Graph& graph, ValueId output, ValueId output_gradient);

}  // namespace isotrain
