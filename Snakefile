# Reads config.yaml, or the file given with --configfile in its place.
from udeuq.bundle import bundled


include: bundled("workflow/rules/common.smk")
include: bundled("workflow/rules/prepare.smk")
include: bundled("workflow/rules/fit.smk")
include: bundled("workflow/rules/gather.smk")
include: bundled("workflow/rules/predict.smk")
include: bundled("workflow/rules/regression.smk")
include: bundled("workflow/rules/analyses.smk")
include: bundled("workflow/rules/calibration.smk")
include: bundled("workflow/rules/report.smk")


rule all:
    default_target: True
    input:
        JOBS.everything(),
        REGRESSIONS.everything(),
        ANALYSES.everything(),
        CALIBRATIONS.everything(),
