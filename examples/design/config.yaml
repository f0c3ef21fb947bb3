# Paths are relative to this file. `udeuq run config.yaml` says what to measure in two studies.
problems:
  # No data yet, so the design comes from the prior.
  drug:
    model: drug.yaml
    design:
      target: [ka, ke]
      add: 4
      times: {start: 0, stop: 24, count: 97}
      repeats: 1
  # One culture has been measured. Where should the next six counts go?
  culture:
    model: culture.yaml
    simulate:
      model: culture_truth.yaml
      times: {start: 2, stop: 20, count: 10}
    design:
      target: growth
      add: 6
      times: {start: 0, stop: 20, count: 41}
      conditions: {dense: {x: 1.5}}
