rule prepare:
    output:
        PROBLEM + "/shards/problem-{identity}.json",
    log:
        PROBLEM + "/logs/prepare-{identity}.log",
    resources:
        mem_mb=growing(2000),
        runtime=growing(20),
    shell:
        "exec {JOB} prepare --name={wildcards.name:q} --output={output:q} --log={log:q}"
