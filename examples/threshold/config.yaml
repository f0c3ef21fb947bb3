# Paths are relative to this file. `udeuq run config.yaml` fits a room with a thermostat.
seed: 1
results: results

problems:
  room:
    model: model.yaml
    simulate:
      model: truth.yaml
      seed: 1
      times: {start: 0, stop: 4.5, count: 46}
    methods: [ensemble]

ensemble:
  starts: 64
