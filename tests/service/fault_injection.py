"""A plug-in attack that injects a fault on demand, or blocks so that a test can inject one."""

import os
import signal
import time
from pathlib import Path
from typing import Literal

from pointproof.specs.attack_base import AttackSpec, Epsilon


class FaultInjectionAttack(AttackSpec):
    """Adds noise to each cloud, after the fault that `mode` selects.

    `wait` blocks while the working directory has a file `block`, and creates `blocked-PID` there.
    `hang` does the same, but never reports progress.
    """

    name: Literal["fault-injection"] = "fault-injection"
    epsilon: Epsilon = 0.05
    mode: Literal["wait", "hang", "crash", "out_of_memory", "killed_for_memory"] = "wait"

    implementation = "fault_injection:inject_fault"


def inject_fault(spec, problem):
    if spec.mode == "crash" or (spec.mode == "killed_for_memory" and len(problem.clean) > 3):
        os.kill(os.getpid(), signal.SIGKILL)
    if spec.mode == "out_of_memory" and len(problem.clean) > 3:
        problem.clean.new_empty(2**60)
    if Path("block").exists():
        Path(f"blocked-{os.getpid()}").touch()
    while Path("block").exists():
        time.sleep(0.02)
        if spec.mode == "wait":
            problem.report_progress(0.5)
    return problem.clean + problem.sample_noise().clamp(-1, 1) * spec.epsilon / 2
