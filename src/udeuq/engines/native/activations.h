// The activations of `model/terms/activations.py`. The includer has defined V and its operations.
#pragma once

namespace udeuq {

enum Activation {
  TANH, RELU, RBF, SOFTPLUS, SIGMOID, SILU, GELU, GELU_TANH, ELU, SELU, LEAKY_RELU, MISH, SOFTSIGN,
  IDENTITY
};

// For all but the first two, whose slopes follow from their values.
template <Activation A>
INLINE void with_slope(V z, V& value, V& slope) {
  if constexpr (A == RBF) value = op_exp(-z * z), slope = -2 * z * value;
  if constexpr (A == SOFTPLUS) value = op_softplus(z), slope = op_sigmoid(z);
  if constexpr (A == SIGMOID) value = op_sigmoid(z), slope = value * (1 - value);
  if constexpr (A == SILU) slope = op_sigmoid(z), value = z * slope, slope += value * (1 - slope);
  if constexpr (A == GELU) {
    const V share = op_ndtr(z);
    value = z * share, slope = share + z * op_exp(z * z * all(-0.5)) * all(0.3989422804014327);
  }
  if constexpr (A == GELU_TANH) {
    const V root = all(1.5957691216057308), cubic = z * z * all(0.044715);
    const V share = op_sigmoid(root * z * (1 + cubic));
    value = z * share, slope = share + value * (1 - share) * root * (1 + 3 * cubic);
  }
  if constexpr (A == ELU || A == SELU) {
    const V gain = all(A == ELU ? 1 : 1.0507009873554805), decay = op_exp(lower(V{}, z));
    const V depth = all(A == ELU ? 1 : 1.6732632423543772);
    value = gain * select(z > 0, z, depth * (decay - 1));
    slope = gain * select(z > 0, all(1), depth * decay);
  }
  if constexpr (A == LEAKY_RELU) slope = select(z > 0, all(1), all(0.01)), value = z * slope;
  if constexpr (A == MISH) {
    const V share = op_tanh(op_softplus(z));
    value = z * share, slope = share + z * (1 - share * share) * op_sigmoid(z);
  }
  if constexpr (A == SOFTSIGN) slope = 1 / (1 + op_abs(z)), value = z * slope, slope = slope * slope;
  if constexpr (A == IDENTITY) value = z, slope = all(1);
}

}  // namespace udeuq
