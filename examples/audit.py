"""Audit a model through a running service, with transfer to four networks, and save the report.

python examples/audit.py ModelNet10.zip [http://localhost:8000]
"""

import sys

import pointproof

with pointproof.Client(*sys.argv[2:]) as client:
    audit = client.audit(
        sys.argv[1],
        models=["pointnet-modelnet40"],
        suite="quick",
        transfer_to=[f"{network}-modelnet40" for network in ("pointnet2", "dgcnn", "pointconv")],
        min_robust_accuracy=0.3,
    )
    audit.wait(on_progress=lambda job: print(f"{job.progress:.0%}", end="\r", file=sys.stderr))
    print(audit.result.verdict.outcome, *audit.result.verdict.reasons, sep="\n")
    print("Saved", audit.download("report.html"))
