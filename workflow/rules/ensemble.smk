rule shard:
    input:
        ancient(JOBS.prepared),
    output:
        PROBLEM + "/shards/ensemble-{identity}/{unit,starts-[0-9-]+}.npz",
    log:
        PROBLEM + "/logs/ensemble-{identity}/{unit}.log",
    threads: JOBS.ranks
    resources:
        mem_mb=1000 * JOBS.ranks,
        runtime=120,
    shell:
        "exec {JOB} shard --name={wildcards.name:q} --output={output:q} --log={log:q}"
        " --ranks={threads}"


rule gather:
    input:
        shards=lambda wildcards: JOBS.units(wildcards.name, "ensemble"),
        stamp=lambda wildcards: JOBS.stamp(wildcards.name, "ensemble"),
    output:
        temp(PROBLEM + "/shards/ensemble.starts.nc"),
    log:
        PROBLEM + "/logs/gather-ensemble.log",
    resources:
        mem_mb=1000,
        runtime=20,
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
        mem_mb=1000,
        runtime=20,
    shell:
        "exec {JOB} select --name={wildcards.name:q} --input={input.starts:q}"
        " --output={output:q} --log={log:q}"
