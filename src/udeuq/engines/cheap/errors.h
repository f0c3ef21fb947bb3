// Kalman's filter for errors that persist, and its adjoint. `problem/correlated/` has the model.
#pragma once
#include "compiler/maths.h"

namespace udeuq {

// One row of a series. The rows of a condition are held in the order of their series and times.
struct ErrorRow {
  V arguments[4];    // the location, the noise, and the error's size and time scale
  V slopes[4][1];    // of the log-likelihood, in each argument
  V decay, mean, variance;  // the last two are the error's, given the earlier rows
  float value, gap;         // the gap is negative at the start of a series
  bool persists;
};

// Sets the slopes of each row whose error persists.
DEVICE inline void filter_errors(ErrorRow* rows, int count) {
  V mean{}, variance{};
  for (int i = 0; i < count; ++i) {
    ErrorRow& row = rows[i];
    if (!row.persists) continue;
    const V noise = row.arguments[1] * row.arguments[1], size = row.arguments[2];
    const V decay = row.decay = row.gap < 0 ? V{} : op_exp(-row.gap / row.arguments[3]);
    row.mean = decay * mean;
    row.variance = decay * decay * variance + (1 - decay * decay) * size * size;
    const V gain = row.variance / (row.variance + noise);
    mean = row.mean + gain * (row.value - row.arguments[0] - row.mean);
    variance = gain * noise;
    // The way back needs the moments after this row, and `slopes` has room until then.
    row.slopes[0][0] = mean, row.slopes[1][0] = variance;
  }
  V mean_bar{}, variance_bar{};
  for (int i = count - 1; i >= 0; --i) {
    ErrorRow& row = rows[i];
    if (!row.persists) continue;
    const V sd = row.arguments[1], size = row.arguments[2], time = row.arguments[3];
    const V precision = 1 / (row.variance + sd * sd), gain = row.variance * precision;
    const V pull = (row.value - row.arguments[0] - row.mean) * precision, rest = sd * sd * precision;
    const V total_bar = (pull * pull - precision) / 2;
    row.slopes[0][0] = pull - gain * mean_bar;
    row.slopes[1][0] = 2 * sd * (total_bar + gain * (gain * variance_bar - pull * mean_bar));
    variance_bar = total_bar + rest * (rest * variance_bar + pull * mean_bar);
    mean_bar = pull + rest * mean_bar;
    const V decay = row.decay;
    row.slopes[2][0] = 2 * size * (1 - decay * decay) * variance_bar;
    row.slopes[3][0] = V{};
    if (row.gap > 0) {
      const V mean = rows[i - 1].slopes[0][0], variance = rows[i - 1].slopes[1][0];
      const V decay_bar = mean_bar * mean + 2 * decay * (variance - size * size) * variance_bar;
      row.slopes[3][0] = decay_bar * decay * (row.gap / time) / time;
    }
    mean_bar = mean_bar * decay, variance_bar = variance_bar * decay * decay;
  }
}

}  // namespace udeuq
