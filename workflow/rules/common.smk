import re

from udeuq.stages.workflow import Jobs, renew_stamp

JOBS = Jobs(workflow, config)
# Commands take these as globals and not as params, so that moving a folder reruns nothing.
JOB = JOBS.shell
RESULTS = JOBS.results
PROBLEM = RESULTS + "/{name}"


wildcard_constraints:
    name="|".join(map(re.escape, JOBS.plan.layouts)),
    method="ensemble|nuts|tempering|vi",
    identity="[0-9a-f]+",


onstart:
    JOBS.announce()


onsuccess:
    print(f"Report: {RESULTS}/report.html")


rule stamp:
    output:
        RESULTS + "/.settings/{key}@{identity}",
    log:
        RESULTS + "/logs/stamps/{key}@{identity}.log",
    localrule: True
    resources:
        mem_mb=100,
        runtime=1,
    run:
        renew_stamp(output[0], log[0])
