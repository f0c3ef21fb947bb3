rule shard:
    input:
        ancient(JOBS.prepared),
    output:
        PROBLEM + "/shards/{method,ensemble}-{identity}/{unit}.npz",
    log:
        PROBLEM + "/logs/{method}-{identity}/{unit}.log",
    threads: JOBS.ranks
    resources:
        tasks=JOBS.ranks,
        mpi=JOBS.mpi,
        nodes=JOBS.nodes,
        cpus_per_task=1,
        gres=JOBS.gres,
        mem_mb_per_cpu=JOBS.memory,
        runtime=JOBS.runtime,
    shell:
        "exec {JOB} fit --name={wildcards.name:q} --method={wildcards.method}"
        " --output={output:q} --log={log:q} --ranks={resources.tasks}"


use rule shard as chain with:
    input:
        ancient(JOBS.chain_inputs),
    output:
        PROBLEM + "/shards/{method,nuts|tempering|vi}-{identity}/{unit}.npz",
