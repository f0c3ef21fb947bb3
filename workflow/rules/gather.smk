rule gather:
    input:
        shards=lambda wildcards: JOBS.units(wildcards.name, "ensemble"),
        stamp=lambda wildcards: JOBS.stamp(wildcards.name, "ensemble"),
    output:
        temp(PROBLEM + "/shards/ensemble.starts.nc"),
    log:
        PROBLEM + "/logs/gather-ensemble.log",
    resources:
        mem_mb=growing(1000),
        runtime=growing(20),
    shell:
        "exec {JOB} gather --name={wildcards.name:q} --output={output:q} --log={log:q}"


rule select:
    input:
        starts=rules.gather.output[0],
        prepared=ancient(JOBS.prepared),
    output:
        temp(PROBLEM + "/shards/ensemble.draws.nc"),
    log:
        PROBLEM + "/logs/select.log",
    resources:
        mem_mb=growing(1000),
        runtime=growing(20),
    shell:
        "exec {JOB} select --name={wildcards.name:q} --input={input.starts:q}"
        " --output={output:q} --log={log:q}"


rule combine:
    input:
        chains=lambda wildcards: JOBS.units(wildcards.name, wildcards.method),
        stamp=lambda wildcards: JOBS.stamp(wildcards.name, wildcards.method),
    output:
        temp(PROBLEM + "/shards/{method,nuts|tempering|vi}.draws.nc"),
    log:
        PROBLEM + "/logs/combine-{method}.log",
    resources:
        mem_mb=growing(2000),
        runtime=growing(20),
    shell:
        "exec {JOB} combine --name={wildcards.name:q} --method={wildcards.method}"
        " --output={output:q} --log={log:q}"
