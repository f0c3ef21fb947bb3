# snakemake --profile profiles/local
default-resources:
  ranks: 1                      # MPI ranks per job; with 1, jobs run side by side without MPI
  launcher: mpiexec
cores: all
keep-going: true
# Every job locks and publishes its own result, so a killed run can simply be started again.
rerun-incomplete: true
nolock: true
