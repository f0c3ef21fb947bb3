rule chain:
    input:
        ancient(JOBS.chain_inputs),
    output:
        PROBLEM + "/shards/{method,nuts|vi}-{identity}/{unit}.npz",
    log:
        PROBLEM + "/logs/{method}-{identity}/{unit}.log",
    resources:
        mem_mb=1500,
        runtime=120,
    shell:
        "exec {JOB} chain --name={wildcards.name:q} --method={wildcards.method}"
        " --output={output:q} --log={log:q}"


rule tempering:
    input:
        ancient(JOBS.chain_inputs),
    output:
        PROBLEM + "/shards/tempering-{identity}/{unit}.npz",
    log:
        PROBLEM + "/logs/tempering-{identity}/{unit}.log",
    threads: JOBS.ranks
    resources:
        mem_mb=1000 * JOBS.ranks,
        runtime=120,
    shell:
        "exec {JOB} chain --name={wildcards.name:q} --method=tempering"
        " --output={output:q} --log={log:q} --ranks={threads}"


rule combine:
    input:
        chains=lambda wildcards: JOBS.units(wildcards.name, wildcards.method),
        stamp=lambda wildcards: JOBS.stamp(wildcards.name, wildcards.method),
    output:
        temp(PROBLEM + "/shards/{method,nuts|tempering|vi}.draws.nc"),
    log:
        PROBLEM + "/logs/combine-{method}.log",
    resources:
        mem_mb=2000,
        runtime=20,
    shell:
        "exec {JOB} combine --name={wildcards.name:q} --method={wildcards.method}"
        " --output={output:q} --log={log:q}"
