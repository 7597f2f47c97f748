"""What a report says about a walking robot, compared with the faults that it truly has."""

from collections.abc import Collection, Iterable

import numpy as np

import dynaae_np as dynaae
from harness.result_cache import Row
from tasks import legged
from tasks.legged import Fault

type Finding = tuple[str, str]  # a kind, and its subject: a source's column, a delay or a code

# The diagnoses that blame a part of the target. The others describe the logs or the estimate.
FAULT_CODES = (
    "action_delay",
    "action_mismatch",
    "dynamics_mismatch",
    "sensor_fault",
    "time_step_mismatch",
)


def list_reported_findings(report: dynaae.Report) -> set[Finding]:
    """Return every difference from the source that `report` states."""
    findings = {("delay", str(report.delay))} if report.delay else set()
    codes = [diagnosis["code"] for diagnosis in report.diagnoses]
    findings |= {("diagnosis", code) for code in codes if code in FAULT_CODES}
    for row in report.sensors + report.actuators:
        if row["name"].startswith("last_action"):  # it follows the actuators, which have rows
            continue
        if row.get("status") in ("changed", "estimated", "rebuilt"):
            findings.add((row["status"], row["name"]))
        findings |= {(key, row["name"]) for key in ("noise", "filter_memory") if row.get(key)}
    return findings


def list_true_findings(robot: str, fault: Fault, faults: Collection[Fault]) -> set[Finding]:
    """Return the findings that describe `fault`, in a target that has all of `faults`."""
    joint_indices, joint_signs = legged.get_joint_wiring(robot, faults)
    match fault:
        case Fault.JOINT_ORDER:
            return _list_joint_findings(joint_indices[joint_indices != np.sort(joint_indices)])
        case Fault.JOINT_SIGN:
            return _list_joint_findings(joint_indices[joint_signs < 0])
        case Fault.DELAY:
            return {("delay", str(legged.DELAY_STEP_COUNT))}
        case Fault.PHYSICS:
            return {("diagnosis", "dynamics_mismatch")}
    kind, terms = {
        Fault.UNITS: ("changed", legged.UNIT_GAINS),
        Fault.IMU: ("changed", legged.IMU_TERMS),
        Fault.NO_VELOCITY: ("estimated", ["velocity"]),
        Fault.NOISE: ("noise", legged.NOISE_LIMITS),
        Fault.FILTER: ("filter_memory", ["rate"]),
    }[fault]
    return {
        (kind, f"{term}[{index}]")
        for term in terms
        for index in range(legged.JOINT_COUNT if term in ("angle", "rate") else 3)
    }


def summarize_findings(report: dynaae.Report, robot: str, faults: Collection[Fault]) -> Row:
    """Return the columns that say whether `report` names each of `faults`, and no other.

    A fault is named by any one of its findings, since faint noise need not show in every column.
    A column that is truly noisy or filtered may also have the status `changed`.
    """
    reported = list_reported_findings(report)
    expected = {fault: list_true_findings(robot, fault, faults) for fault in faults}
    true_findings = set().union(*expected.values())
    tolerated = {("changed", name) for kind, name in true_findings if kind != "estimated"}
    missed_faults = [fault for fault in faults if not expected[fault] & reported]
    false_findings = reported - true_findings - tolerated
    return {
        "faults_named": not missed_faults and not false_findings,
        "missed_faults": " ".join(missed_faults),
        "missed_finding_count": len(true_findings - reported),
        "false_findings": " ".join(sorted(map(":".join, false_findings))),
    }


def _list_joint_findings(joint_indices: Iterable[int]) -> set[Finding]:
    terms = "angle", "rate", "action"
    return {("changed", f"{term}[{index}]") for term in terms for index in joint_indices}
