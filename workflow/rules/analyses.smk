# A rule for each `Rule` of the analyses and regressions that the config asks for. Each is declared
# beside its code, in src/udeuq/analyses or src/udeuq/regression, and runs the `action` named there.
for jobs in JOBS.of_analyses():
    declared = jobs.works[0].rule

    rule:
        name:
            declared.name
        input:
            jobs.inputs,
            settings=jobs.stamp,
        output:
            [f"{RESULTS}/{pattern}" for pattern in declared.outputs],
        log:
            f"{RESULTS}/{declared.log}",
        wildcard_constraints:
            **jobs.constraints(),
        priority: jobs.priority
        threads: jobs.ranks
        resources:
            **(mpi_ranks(jobs) if declared.mpi else one_process(jobs)),
        params:
            last=lambda wildcards, output: output[-1],
        shell:
            "exec {JOB} --ranks={resources.tasks} -- {params.last:q}"
