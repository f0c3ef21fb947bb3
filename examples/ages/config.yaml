seed: 1

problems:
  ages:
    model: model.yaml
    simulate:
      model: truth.yaml
      times: {start: 7, stop: 98, count: 14}
    methods: [hmc]
