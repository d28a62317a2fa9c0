#pragma once

#include "ir/builder.h"

namespace isotrain {

/// A value of a graph that is being built, as the primitives take and return it. They see only its
/// logical shape: where an operand is sharded, each works on the slices if it can, and otherwise
/// gathers them first.
class Symbol {
 public:
  Symbol(Builder& builder, ValueId id) : builder_(&builder), id_(id) {}

  operator ValueId() const { return id_; }
  Builder& builder() const { return *builder_; }
  Value value() const { return builder_->value(id_); }

  /// The shape of one sample.
  Shape shape() const { return value().whole(); }
  Dims dims() const { return shape().dims(); }
  int64_t dim(int axis) const { return shape().dim(axis); }
  DType type() const { return shape().type; }

  bool is_sharded() const { return value().sharding == Sharding::Sharded; }
  Symbol gathered() const { return {*builder_, builder_->replicated(id_)}; }

 private:
  Builder* builder_;
  ValueId id_;
};

/// Makes operands agree on their slices: one that is whole is cut like the others, unless its
/// length along their axis is 1, and so is broadcast. All are gathered if they are cut in different
/// ways, or along an axis after `last_axis`. Returns one that is sharded, or else the first.
Symbol align_slices(std::vector<Symbol>& operands, int last_axis = -1);

/// A value of this logical shape, which is cut as `leader` is.
Value cut_like(Symbol leader, const Shape& shape, bool per_sample);

/// Creates a weight, as a value of its shape that is the same for all samples.
Symbol weight(Builder& b, const std::string& name, const Dims& dims,
              const Initializer& initializer);
/// The same for a table that is kept in fp32 in every precision, and never trains.
Symbol constant(Builder& b, const std::string& name, const Dims& dims);

}  // namespace isotrain
