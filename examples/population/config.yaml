# Paths are relative to this file. `python simulate.py` made the table.
seed: 1
results: results

problems:
  population:
    model: model.yaml
    data: {file: trial.csv}     # NONMEM's layout, so ID, TIME, AMT and DV need no naming
    methods: [hmc]
