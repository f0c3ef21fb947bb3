# The pipeline: prepare -> shard -> chain -> predict -> figures -> report.
#
# {name} is a problem and {kind} a method. {identity} is a hash of all that determines the file, so
# unlike work is never mixed. Above each rule stands the Python function that its jobs run.

PREPARE = JOBS.that_run(steps.prepare)


rule prepare:
    """Read a problem's files, build its engine, and freeze the result for all later jobs."""
    input:
        backtest_origins=PREPARE.inputs,
    output:
        RESULTS + "/{name}/shards/inputs-{identity}.npz",
    log:
        RESULTS + "/{name}/logs/prepare-{identity}.log",
    wildcard_constraints:
        **PREPARE.constraints(),
    priority: PREPARE.priority
    threads: 1
    resources:
        **one_process(PREPARE),
    shell:
        "exec {JOB} -- {output:q}"


SHARD = JOBS.that_run(steps.shard)


rule shard:
    """Fit a range of the ensemble's starts, dealing them out to the MPI ranks."""
    input:
        problem=SHARD.prepared_problem,
    output:
        RESULTS + "/{name}/shards/{kind}-{identity}/{unit}.npz",
    log:
        RESULTS + "/{name}/logs/{kind}-{identity}/{unit}.log",
    wildcard_constraints:
        **SHARD.constraints(),
    priority: SHARD.priority
    threads: SHARD.ranks
    resources:
        **mpi_ranks(SHARD),
    shell:
        "exec {JOB} --ranks={resources.tasks} -- {output:q}"


CHAIN = JOBS.that_run(steps.chain)


rule chain:
    """Run one chain, group of chains or restart of a sampler, from the ensemble's first fits."""
    input:
        problem=CHAIN.prepared_problem,
        starting_fits=CHAIN.earlier_results,
    output:
        RESULTS + "/{name}/shards/{kind}-{identity}/{unit}.npz",
    log:
        RESULTS + "/{name}/logs/{kind}-{identity}/{unit}.log",
    wildcard_constraints:
        **CHAIN.constraints(),
    priority: CHAIN.priority
    threads: CHAIN.ranks
    resources:
        **mpi_ranks(CHAIN),
    shell:
        "exec {JOB} --ranks={resources.tasks} -- {output:q}"


PREDICT = JOBS.that_run(steps.predict)


rule predict:
    """Join one method's shards or chains, solve the model at their draws, and write its store."""
    input:
        problem=PREDICT.prepared_problem,
        fits=PREDICT.earlier_results,
        settings=PREDICT.stamp,
    output:
        RESULTS + "/{name}/{kind}.nc",
    log:
        RESULTS + "/{name}/logs/predict-{kind}.log",
    wildcard_constraints:
        **PREDICT.constraints(),
    priority: PREDICT.priority
    threads: 1
    resources:
        **one_process(PREDICT),
    shell:
        "exec {JOB} -- {output:q}"


FIGURES = JOBS.that_run(steps.figures)


rule figures:
    """Write a problem's tables, its figures and its section of the report, from its stores."""
    input:
        problem=FIGURES.prepared_problem,
        stores=FIGURES.earlier_results,
        settings=FIGURES.stamp,
    output:
        RESULTS + "/{name}/answer.csv",
        RESULTS + "/{name}/answer_series.csv",
        RESULTS + "/{name}/checks.csv",
        RESULTS + "/{name}/summary.csv",
        RESULTS + "/{name}/bands.csv",
        RESULTS + "/{name}/metrics.csv",
        RESULTS + "/{name}/data.csv",
        section=RESULTS + "/{name}/figures/section.json",
    log:
        RESULTS + "/{name}/logs/figures.log",
    wildcard_constraints:
        **FIGURES.constraints(),
    priority: FIGURES.priority
    threads: 1
    resources:
        **one_process(FIGURES),
    shell:
        "exec {JOB} -- {output.section:q}"


REPORT = JOBS.that_run(steps.report)


rule report:
    """Join the sections of all problems, analyses and regressions into one page."""
    input:
        sections=REPORT.inputs,
        settings=REPORT.stamp,
    output:
        RESULTS + "/report.html",
    log:
        RESULTS + "/logs/report.log",
    threads: 1
    resources:
        **one_process(REPORT),
    shell:
        "exec {JOB} -- {output:q}"


rule stamp:
    """Record a hash of a result's settings, so that a change to them makes the result again."""
    input:
        schedule_if_missing,
    output:
        RESULTS + "/.settings/{key}@{identity}",
    log:
        RESULTS + "/logs/stamps/{key}@{identity}.log",
    priority: JOBS.top_priority
    localrule: True
    resources:
        mem_mb=100,
        runtime=1,
    shell:
        # Older stamps go, so that returning to earlier settings also counts as a change.
        "rm -f {RESULTS:q}/.settings/{wildcards.key:q}@* && touch {output:q} 2> {log:q}"
