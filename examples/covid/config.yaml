# The table is not part of udeuq: docs/guides/covid.md says where to get it.
seed: 1
results: results

problems:
  covid:
    model: model.yaml
    data:
      file: cases.csv
      origin: 2020-03-01              # a day before the first count, which covers that day
    methods: [hmc]
    predict: {until: 2020-07-14}
    forecast: {origins: all, every: 7, horizon: 14}       # each Wednesday from 11 March
    scenarios:
      stricter: {from: 2020-03-09, until: 2020-03-23, set: {R: 0.7 * R}}
