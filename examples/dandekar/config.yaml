# The quarantine model of Dandekar, Rackauckas and Barbastathis (2020), Patterns 1, 100145, as the
# PEtab SciML benchmark collection has it. Copy the folder Dandekar_Patterns2020 here, from
# sebapersson/Benchmark-Models-PEtab-SciML on GitHub. See docs/guides/petab.md.
seed: 1
results: results

problems:
  dandekar:
    petab: Dandekar_Patterns2020/train_Dandekar_Patterns2020.yaml
    methods: [ensemble, hmc]
