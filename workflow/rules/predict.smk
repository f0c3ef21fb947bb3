rule predict:
    input:
        draws=PROBLEM + "/shards/{method}.draws.nc",
        stamp=lambda wildcards: JOBS.stamp(wildcards.name, wildcards.method),
        prepared=ancient(JOBS.prepared),
    output:
        PROBLEM + "/{method}.nc",
    log:
        PROBLEM + "/logs/predict-{method}.log",
    resources:
        mem_mb=growing(2000),
        runtime=growing(30),
    shell:
        "exec {JOB} predict --name={wildcards.name:q} --method={wildcards.method}"
        " --input={input.draws:q} --output={output:q} --log={log:q}"
