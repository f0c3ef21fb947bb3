# The default run. docs/reference/config.md lists every key. Paths are relative to this file.
seed: 1
results: results

problems:
  # Simulated data, so the report can set the truth beside each band. With this seed, the truth
  # leaves the bands of S and R by chance: see docs/evidence/calibration.md.
  seir_waves:
    model: examples/seir/ude.yaml
    simulate:
      model: examples/seir/waves.yaml
      seed: 1
      times: {start: 0, stop: 130, count: 30, endpoint: false}
    methods: [ensemble, hmc]    # hmc is exact, so the report shows how far off the ensemble is

  # Real data, with a constant transmission rate ...
  flu:
    model: examples/flu/constant.yaml
    data: &outbreak
      file: examples/flu/cases.csv
      time: date
      origin: 1978-01-21        # the date at t = 0
    methods: [ensemble, nuts, tempering, vi]

  # ... and with a learned one.
  flu_ude:
    model: examples/flu/learned.yaml
    data: *outbreak
    methods: [ensemble, hmc]

# Each section below can be overridden inside a problem.
solver:
  engine: auto                  # native if there is a C++ compiler, else diffrax
  rtol: 1.0e-6

ensemble:
  starts: 256
  scheme: randomised            # or multistart, the published recipe; see docs/guides/ensemble.md
  recipe: second_order

hmc: {draws: auto}              # until the chains have converged
nuts: {chains: 4, warmup: 1000, draws: 2000}
tempering: {chains: 2, temperatures: 12, rounds: 12}
vi: {family: full_rank}         # mean_field, full_rank or low_rank
