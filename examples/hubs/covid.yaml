# A backtest on a forecast hub's data. docs/guides/forecasts.md says how to lay them out in covid/.
seed: 1

problems:
  covid:
    model: models/covid.yaml
    data:
      file: covid/vintages.csv
      time: date
      split: location
      vintage: origin
      constants: covid/locations.csv
      window: 140                     # days
      impossible: skip                # a correction can make a week's count negative
    forecast: {origins: all, horizon: 28}
    methods: [hmc]

hmc: {warmup: 250, max_draws: 2000}
