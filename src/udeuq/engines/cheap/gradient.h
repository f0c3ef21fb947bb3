// The log-likelihood's gradient by Runge-Kutta steps on a fixed grid, and its exact adjoint.
// Each lane is one chain, and its result depends on its own position alone.
#pragma once
#include "cheap/delays.h"
#include "cheap/errors.h"
#include "compiler/network.h"
#include "compiler/table.h"
#ifdef GPU
#include "cuda/memory.h"
#else
#include "compiler/memory.h"
#endif

namespace udeuq {

// `plan.py` explains these tables.
struct Condition {
  int context, first_move, moves, first_point, points, first_row, rows;
};
struct Move {
  int event, place;
  float length;
};
struct Plan {
  const Condition* conditions;
  const Move* moves;
  const int *slots, *rows;
  const float *numbers, *points, *nondiff;
  int64_t condition_count, number_count, substeps, midpoints;
  const int* delays;
};

// Four stages, each from the slope of the one before, at 0, `second`, 1/2 and 1 of a step. The
// classical method is stable while the fastest rate times the step is under 2.78. Stiff lanes take
// a third-order method that is stable up to 5.79, and split their steps to stay within that.
// If the plan allows it, gentle lanes take the midpoint method, which needs only two stages.
struct Tableau {
  V nodes[3], weight[4];
  static constexpr float GENTLE = 0.15f, CLASSICAL = 2.4f, STABILISED = 5.2f;
  INLINE Tableau(Mask gentle, Mask stiff) {
    auto by_kind = [&](float midpoint, float classical, float stabilised) {
      return select(gentle, all(midpoint), select(stiff, all(stabilised), all(classical)));
    };
    nodes[0] = by_kind(0.5, 0.5, 0.24321754), nodes[1] = by_kind(0, 0.5, 0.5);
    nodes[2] = by_kind(0, 1, 1);
    weight[0] = by_kind(0, 1 / 6., 0.19911366), weight[1] = by_kind(1, 1 / 3., -0.08348492);
    weight[2] = by_kind(0, 1 / 3., 0.72813253), weight[3] = by_kind(0, 1 / 6., 0.15623873);
  }
  INLINE V node(int s) const { return s ? nodes[s - 1] : V{}; }
};

template <class M>
class Gradient {
  static constexpr int N = M::STATES, F = M::Forcing::OUT, C = M::COEFFICIENTS, K = 4;
  static constexpr int ROW = 4 + M::POINTS;
  static constexpr int MAX_SUBSTEPS = 24;
  using Rate = typename M::Rate;
  using Forcing = typename M::Forcing;
  using Prelude = typename M::Prelude;
  typedef V Column[1];

  struct Stage {
    V x[N + F][1], memo[Rate::MEMO][1];
  };
  struct Mark {
    V y[N], bar[N], substeps;
    Mask gentle, stiff;
    int most, stages;
  };
  struct Block {
    V x[Forcing::IN][K], memo[Forcing::MEMO][K], value[F][K], bar[F][K];
  };
  Storage<V> statics, statics_bar, prelude_memo, sources, sources_bar;
  Storage<Stage> stages;
  Storage<Mark> marks;
  Storage<Block> blocks;
  Storage<ErrorRow> errors;
  const Plan* plan = nullptr;
  const V *position, *p, *values;  // the values are the prelude's outputs, and then the numbers
  V* p_bar;
  int64_t taped;

  // The forcings are parabolas through a step's start, middle and end.
  struct Parabola {
    V a[F], b[F], c[F];
  };

  INLINE V& forcing(int point, int i) { return blocks.data[point / K].value[i][point % K]; }
  INLINE V& forcing_bar(int point, int i) { return blocks.data[point / K].bar[i][point % K]; }

  DEVICE void gather(int context, V* c) {
    for (int i = 0; i < C + N; ++i) c[i] = values[plan->slots[context * (C + N) + i]];
  }
  DEVICE void scatter(int context, V* c_bar) {
    for (int i = 0; i < C + N; ++i) statics_bar.data[plan->slots[context * (C + N) + i]] += c_bar[i];
  }

  INLINE void stage(Stage& at, const V* c, const Parabola& f, V share, Column* rate) {
    UNROLL for (int i = 0; i < F; ++i) at.x[N + i][0] = f.a[i] + share * (f.b[i] + share * f.c[i]);
    Rate::template run<1>(p, c, at.x, at.memo, rate);
  }

  DEVICE void step(const Move& move, const V* __restrict c, Mark& from, Mark& to) {
    Parabola f;
    UNROLL for (int i = 0; i < F; ++i) {
      const V f0 = forcing(move.place, i), f1 = forcing(move.place + 1, i);
      const V f2 = forcing(move.place + 2, i);
      f.a[i] = f0, f.b[i] = 4 * f1 - 3 * f0 - f2, f.c[i] = 2 * (f0 + f2) - 4 * f1;
    }
    V y[N], k[N][1];
    Stage* __restrict at = stages.reserve(taped + 4 * MAX_SUBSTEPS) + taped;
    UNROLL for (int i = 0; i < N; ++i) at[0].x[i][0] = y[i] = from.y[i];
    stage(at[0], c, f, V{}, k);
    const V need = M::template fastest<1>(p, c, at[0].x, at[0].memo) * move.length;
    const float least = plan->substeps;
    Mask gentle{}, stiff{};
    V substeps = all(least);
    int most = plan->substeps, stage_count = 4;
    // As branches, these keep the usual step from waiting for the fastest rate.
    if (plan->midpoints) {
      if (any(need > Tableau::GENTLE)) gentle = ~(need > Tableau::GENTLE);
      else gentle = ~Mask{}, stage_count = 2;
    }
    if (__builtin_expect(any(need > Tableau::CLASSICAL * least), 0)) {
      stiff = need > Tableau::CLASSICAL * least;
      // A lane that needs more will blow up, and must not hold the others back.
      const V more = upper(all(least - 1), need * (1 / Tableau::STABILISED));
      const V extra = select(stiff & (more < MAX_SUBSTEPS), more, all(least - 1));
      const Mask count = CONVERT(extra, Mask) + 1;
      substeps = CONVERT(count, V);
      EACH_LANE most = count[lane] > most ? count[lane] : most;
    }
    const Tableau method(to.gentle = gentle, to.stiff = stiff);
    const V width = 1 / substeps;
    for (int sub = 0; sub < most; ++sub, at += 4) {
      const V part = select(float(sub) < substeps, width, V{}), h = part * move.length;
      V sum[N];
      UNROLL for (int s = 0; s < 4; ++s) {
        if (s == 2 && stage_count == 2) break;
        if (s || sub) {
          UNROLL for (int i = 0; i < N; ++i)
            at[s].x[i][0] = s ? y[i] + h * method.node(s) * k[i][0] : y[i];
          stage(at[s], c, f, (float(sub) + method.node(s)) * part, k);
        }
        UNROLL for (int i = 0; i < N; ++i)
          sum[i] = (s ? sum[i] : y[i]) + h * method.weight[s] * k[i][0];
      }
      UNROLL for (int i = 0; i < N; ++i) y[i] = sum[i];
    }
    UNROLL for (int i = 0; i < N; ++i) to.y[i] = y[i];
    to.substeps = substeps, to.most = most, to.stages = stage_count, taped += 4 * most;
  }

  DEVICE void step_vjp(const Move& move, const V* __restrict c, V* __restrict c_bar, Mark& from,
                       Mark& to) {
    Parabola f_bar{};
    V y_bar[N];
    UNROLL for (int i = 0; i < N; ++i) y_bar[i] = to.bar[i];
    const V width = 1 / to.substeps;
    const Tableau method(to.gentle, to.stiff);
    const Stage* at = stages.data + taped;
    taped -= 4 * to.most;
    for (int sub = to.most - 1; sub >= 0; --sub) {
      at -= 4;
      const V part = select(float(sub) < to.substeps, width, V{}), h = part * move.length;
      V later[N], total[N];
      UNROLL for (int i = 0; i < N; ++i) later[i] = V{}, total[i] = y_bar[i];
      UNROLL for (int s = 3; s >= 0; --s) {
        if (s >= 2 && to.stages == 2) continue;
        V k_bar[N][1], x_bar[N + F][1];
        UNROLL for (int i = 0; i < N; ++i) {
          k_bar[i][0] = h * method.weight[s] * y_bar[i];
          if (s < 3) k_bar[i][0] += h * method.node(s + 1) * later[i];
        }
        Rate::template vjp<1>(p, c, at[s].x, at[s].memo, k_bar, x_bar, p_bar, c_bar);
        UNROLL for (int i = 0; i < N; ++i) total[i] += later[i] = x_bar[i][0];
        const V share = (float(sub) + method.node(s)) * part;
        UNROLL for (int i = 0; i < F; ++i) {
          const V bar = x_bar[N + i][0];
          f_bar.a[i] += bar, f_bar.b[i] += share * bar, f_bar.c[i] += share * share * bar;
        }
      }
      UNROLL for (int i = 0; i < N; ++i) y_bar[i] = total[i];
    }
    UNROLL for (int i = 0; i < N; ++i) from.bar[i] += y_bar[i];
    UNROLL for (int i = 0; i < F; ++i) {
      forcing_bar(move.place, i) += f_bar.a[i] - 3 * f_bar.b[i] + 2 * f_bar.c[i];
      forcing_bar(move.place + 1, i) += 4 * (f_bar.b[i] - f_bar.c[i]);
      forcing_bar(move.place + 2, i) += 2 * f_bar.c[i] - f_bar.b[i];
    }
  }

  // Runs a function of the states at some marks and of `nondiff`: an event, a source or an observed
  // row. If `then(y)` returns cotangents of its outputs, it also runs its adjoint.
  template <class Fn, class Then>
  INLINE void at_marks(const int* where, const float* nondiff, const V* c, V* c_bar, Then then) {
    constexpr int READ = Fn::IN - Fn::NONDIFF;
    V x[Fn::IN][1], x_bar[Fn::IN][1], memo[Fn::MEMO][1], y[Fn::OUT][1];
    for (int i = 0; i < READ; ++i) x[i][0] = marks.data[where[i / N]].y[i % N];
    for (int i = READ; i < Fn::IN; ++i) x[i][0] = all(nondiff[i - READ]);
    Fn::template run<1>(p, c, x, memo, y);
    if (const Column* y_bar = then(y)) {
      Fn::template vjp<1>(p, c, x, memo, y_bar, x_bar, p_bar, c_bar);
      for (int i = 0; i < READ; ++i) marks.data[where[i / N]].bar[i % N] += x_bar[i][0];
    }
  }

  // Calls `use(row, c, c_bar)` for each of some rows, with the coefficients of its context.
  template <bool BACK, class Use>
  INLINE void each_row(const int* row, int count, Use use) {
    V c[C + N], c_bar[C + N];
    for (const int* end = row + count * ROW; row < end;) {
      const int context = row[0];
      gather(context, c);
      if (BACK) zero_bytes(c_bar, sizeof c_bar);
      for (; row < end && row[0] == context; row += ROW) use(row, c, c_bar);
      if (BACK) scatter(context, c_bar);
    }
  }

  // Returns a row's entry among those of its condition. `plan.py` says what precedes its datum.
  INLINE ErrorRow& error_of(const int* row) { return errors.data[int(plan->nondiff[row[2] - 1])]; }

  // Finds the slopes of the rows whose errors persist. Each depends on its whole series.
  DEVICE void filter_series(const Condition& condition) {
    const int* first = plan->rows + condition.first_row * ROW;
    errors.reserve(condition.rows);
    each_row<false>(first, condition.rows, [&](const int* row, V* c, V* c_bar) {
      const float* numbers = plan->nondiff + row[2];
      ErrorRow& error = error_of(row);
      error.persists = numbers[-4], error.value = numbers[-3], error.gap = numbers[-2];
      if (error.persists) M::observable(row[1], [&](auto fn) {
        at_marks<decltype(fn)>(row + 4, numbers, c, c_bar, [&](Column* y) {
          if constexpr (decltype(fn)::OUT == 8) copy_bytes(error.arguments, y, 4 * sizeof(V));
          return nullptr;
        });
      });
    });
    filter_errors(errors.data, condition.rows);
  }

  // Adds the slope of each observed row's log density to the cotangents of the marks that it reads.
  DEVICE void observe(const Condition& condition, V* arguments) {
    const int* first = plan->rows + condition.first_row * ROW;
    if constexpr (M::CORRELATED) filter_series(condition);
    each_row<true>(first, condition.rows, [&](const int* row, V* c, V* c_bar) {
      M::observable(row[1], [&](auto fn) {
        // It gives its distribution's arguments, and then the log density's slope in each.
        constexpr int HALF = decltype(fn)::OUT / 2;
        at_marks<decltype(fn)>(row + 4, plan->nondiff + row[2], c, c_bar, [&](Column* y) {
          if (arguments) copy_bytes(arguments + row[3] * M::ARGUMENTS, y, HALF * sizeof(V));
          if constexpr (M::CORRELATED && HALF == 4)
            if (error_of(row).persists) return (Column*)error_of(row).slopes;
          return y + HALF;
        });
      });
    });
  }

  // Runs the sources of one condition's delays, or if `BACK` their adjoints.
  template <bool BACK>
  DEVICE void run_sources(const int* table) {
    each_row<BACK>(table + 2, table[0], [&](const int* row, V* c, V* c_bar) {
      M::source(row[1], [&](auto fn) {
        at_marks<decltype(fn)>(row + 4, plan->nondiff + row[2], c, c_bar, [&](Column* y) {
          if (!BACK) sources.data[row[3]] = y[0][0];
          return BACK ? (Column*)(sources_bar.data + row[3]) : nullptr;
        });
      });
    });
  }

  // Each sum of sources becomes the first state of one of the marks `out`, where a row reads it.
  template <bool BACK>
  DEVICE void run_sums(const int* table, Mark* out) {
    const int* sum = table + 2 + table[0] * ROW;
    for (int i = 0; i < table[1]; ++i, sum += 7 + sum[2]) {
      const int *slot = plan->slots + sum[0] * (C + N) + sum[1], *lag = sum + 5;
      const int count = sum[2], known = sum[3];
      const V bar = out[i].bar[0];
      V total{};
      for (int j = 0; j < known; ++j) {
        const V weight = values[slot[j]], value = sources.data[lag[j]];
        if (BACK) statics_bar.data[slot[j]] += bar * value, sources_bar.data[lag[j]] += bar * weight;
        else total += weight * value;
      }
      if (known < count) {
        const int* read = lag + count - 1;  // the start, and the two values that give its rate
        const V start = sources.data[read[0]];
        History history(start, sources.data[read[1]], sources.data[read[2]], plan->nondiff[sum[4]]);
        for (int j = known; j < count; ++j) {
          const V factor = history.add(values[slot[j]]);
          if (BACK) statics_bar.data[slot[j]] += bar * start * factor;
        }
        total += start * history.total;
        if (BACK) UNROLL for (int k = 0; k < 3; ++k)
          sources_bar.data[read[k]] += bar * history.slope(k);
      }
      if (!BACK) out[i].y[0] = total;
    }
  }

  DEVICE void solve(const Condition& condition, V* arguments) {
    const int* delays = plan->delays + plan->delays[&condition - plan->conditions];
    V c[C + N], c_bar[C + N] = {};
    gather(condition.context, c);
    Block* block = blocks.reserve(condition.points / K + 1);
    const float* point = plan->points + condition.first_point * Forcing::IN;
    for (int b = 0; b < condition.points / K; ++b) {
      EACH for (int i = 0; i < Forcing::IN; ++i) block[b].x[i][k] = all(*point++);
      Forcing::template run<K>(p, c, block[b].x, block[b].memo, block[b].value);
      zero_bytes(block[b].bar, sizeof block[b].bar);
    }
    Mark* mark = marks.zeros(condition.moves + 1 + (M::DELAYED ? delays[1] : 0));
    copy_bytes(mark->y, c + C, sizeof mark->y);
    const Move* moves = plan->moves + condition.first_move;
    auto fire = [&](int m, auto then) {
      M::event(moves[m].event, [&](auto fn) {
        at_marks<decltype(fn)>(&m, plan->nondiff + moves[m].place, c, c_bar, then);
      });
    };
    taped = 0;
    for (int m = 0; m < condition.moves; ++m)
      if (moves[m].event < 0) step(moves[m], c, mark[m], mark[m + 1]);
      else fire(m, [&](Column* y) { return copy_bytes(mark[m + 1].y, y, N * sizeof(V)), nullptr; });
    if constexpr (M::DELAYED) {
      sources.reserve(delays[0]), sources_bar.zeros(delays[0]);
      run_sources<false>(delays), run_sums<false>(delays, mark + condition.moves + 1);
    }
    observe(condition, arguments);
    if constexpr (M::DELAYED)
      run_sums<true>(delays, mark + condition.moves + 1), run_sources<true>(delays);
    for (int m = condition.moves - 1; m >= 0; --m)
      if (moves[m].event < 0) step_vjp(moves[m], c, c_bar, mark[m], mark[m + 1]);
      else fire(m, [&](Column*) { return (Column*)mark[m + 1].bar; });
    for (int b = 0; b < condition.points / K; ++b) {
      V x_bar[Forcing::IN][K];
      Forcing::template vjp<K>(p, c, block[b].x, block[b].memo, block[b].bar, x_bar, p_bar, c_bar);
    }
    copy_bytes(c_bar + C, mark->bar, sizeof mark->bar);
    scatter(condition.context, c_bar);
  }

  // The prelude runs again for each subject, on its own free values and constants. `subjects.py`
  // explains its inputs.
  DEVICE void solve_subject(int i, V* own_bar, V* arguments) {
    constexpr int WIDTH = 1 + Prelude::NONDIFF;
    const float* row = plan->numbers + plan->number_count - (plan->condition_count - i) * WIDTH;
    const int first = SHARED + int(row[0]);
    V x[Prelude::IN + 1][1], x_bar[Prelude::IN + 1][1];
    for (int j = 0; j < OWN; ++j) x[j][0] = p[first + j * M::SUBJECTS];
    for (int j = 1; j < WIDTH; ++j) x[OWN + j - 1][0] = all(row[j]);
    Prelude::template run<1>(p, numbers(), x, memo(), (Column*)statics.data);
    zero_bytes(prelude_bar(), Prelude::OUT * sizeof(V));
    solve(plan->conditions[i], arguments);
    Prelude::template vjp<1>(p, numbers(), x, memo(), (Column*)prelude_bar(), x_bar, p_bar, nullptr);
    for (int j = 0; j < OWN; ++j) own_bar[first + j * M::SUBJECTS] = x_bar[j][0];
  }

  INLINE Column* memo() const { return (Column*)prelude_memo.data; }

 public:
  // The free values that a subject has to itself come last. Any condition may read the others.
  static constexpr int OWN = Prelude::IN - Prelude::NONDIFF, SHARED = M::DIM - OWN * M::SUBJECTS;

  // Returns the model's numbers, once it is prepared.
  INLINE const V* numbers() const { return statics.data + Prelude::OUT; }
  INLINE V* prelude_bar() const { return statics_bar.data; }

  DEVICE NOINLINE void prepare(const Plan* given) {
    plan = given;
    V* own = statics.reserve(Prelude::OUT + plan->number_count);
    statics_bar.zeros(Prelude::OUT + plan->number_count), prelude_memo.reserve(Prelude::MEMO);
    for (int i = 0; i < plan->number_count; ++i) own[Prelude::OUT + i] = all(plan->numbers[i]);
  }

  // A gradient at the free vectors `u` is `begin`, `solve_some` for all conditions, and `end`.
  DEVICE void begin(const V* u, V* gradient) {
    position = u;
    zero_bytes(gradient, M::DIM * sizeof(V));
    if constexpr (!M::SUBJECTS)
      Prelude::template run<1>(u, numbers(), nullptr, memo(), (Column*)statics.data);
  }

  // Adds the slopes of some conditions to `shared_bar`, and sets `prelude_bar` and their entries of
  // `own_bar`. It only reads the object that has `begun`, which may be another thread's.
  DEVICE NOINLINE void solve_some(int from, int to, const Gradient& begun, V* shared_bar,
                                  V* own_bar, V* arguments) {
    p = begun.position, p_bar = shared_bar;
    values = M::SUBJECTS ? statics.data : begun.statics.data;
    zero_bytes(prelude_bar(), Prelude::OUT * sizeof(V));
    for (int i = from; i < to; ++i)
      if constexpr (M::SUBJECTS > 0) solve_subject(i, own_bar, arguments);
      else solve(plan->conditions[i], arguments);
  }

  DEVICE void end(V* gradient) {
    if constexpr (!M::SUBJECTS)
      Prelude::template vjp<1>(position, numbers(), nullptr, memo(), (Column*)prelude_bar(),
                               nullptr, gradient, nullptr);
  }

  // Finds the gradient in one thread, and on request each row's `arguments`.
  DEVICE NOINLINE void operator()(const Plan* given, const V* u, V* gradient, V* arguments) {
    if (plan != given) prepare(given);
    begin(u, gradient);
    solve_some(0, plan->condition_count, *this, gradient, gradient, arguments);
    end(gradient);
  }
};

}  // namespace udeuq
