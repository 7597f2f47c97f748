"""The text of a report, and the downsampling of its loss curves."""

import numpy as np

from dynaae_np import AlignmentError, Report, Translator
from dynaae_np.mappings import ColumnMap


def make_row(name, terms, error=0.012, is_certain=True, status="changed", **degradation):
    return {
        "name": name,
        "terms": [[column, gain, 1.0] for column, gain in terms],
        "offset": 0.5,
        "error": error,
        "is_assignment_certain": is_certain,
        "status": status,
        **degradation,
    }


def test_a_report_prints_its_diagnoses_and_both_tables():
    report = Report(
        "Not aligned: another map fits.",
        sensors=[
            make_row("hip", [("a", 2), ("b", -1), ("c", 1), ("d", 1), ("e", 1)]),
            make_row("goal", [], error=None),
        ],
        unused=["f"],
        actuators=[make_row("motor", [("u", -1)], is_certain=np.False_)],
        diagnoses=[
            {"code": "ambiguous", "column": "u", "message": "another map fits."},
            {"code": "action_delay", "column": None, "message": "Actions act 1 step late."},
        ],
    )
    assert str(report).splitlines() == [
        "Not aligned: another map fits.",
        "action_delay: Actions act 1 step late.",
        "Source sensor  Status            Error  From the target's",
        "hip            changed           0.012  +2 * a -1 * b +1 * c + 2 more +0.5",
        "goal           changed  not determined  +0.5",
        "Unused: f",
        "Source actuator  Status   Error  From the target's",
        "motor            changed  0.012  -1 * u +0.5  (assignment uncertain)",
        "Errors and noise are in standard deviations of their column.",
    ]


def test_a_report_lists_the_changes_and_counts_the_rest():
    sensors = [
        make_row("speed", [], status="estimated"),
        make_row("hip", [("a", 1)], status="unchanged", noise=0.05, filter_memory=0.0),
        make_row("rate", [("b", 1)], status="unchanged", noise=0.0, filter_memory=0.7),
        make_row("knee", [("c", 1)], status="unchanged", noise=0.0, filter_memory=0.0),
        make_row("ankle", [("d", 1)], status="unchanged"),
        make_row("goal", [("e", 1)], status="assumed"),
        make_row("last_action", [], status="rebuilt"),
    ]
    actuators = [make_row("motor", [("u", 1)], status="unchanged")]
    assert str(Report("Aligned.", sensors=sensors, actuators=actuators)).splitlines() == [
        "Aligned.",
        "Source sensor  Status     Error  From the target's",
        "speed          estimated  0.012  history",
        "hip            unchanged  0.012  +1 * a +0.5  (noise 0.05)",
        "rate           unchanged  0.012  +1 * b +0.5  (filter memory 0.7)",
        "Other sensors: 1 rebuilt, 1 assumed, 2 unchanged",
        "Actuators: 1 unchanged",
        "Errors and noise are in standard deviations of their column.",
    ]
    assert str(Report("Aligned.", sensors=sensors[3:5])) == "Aligned.\nSensors: 2 unchanged"


def test_a_report_without_tables_prints_its_verdict():
    assert str(Report("Cloned.")) == "Cloned."


def test_names_cannot_control_the_terminal():
    name = "hip\x1b[2J\nAligned"
    report = Report(f"Not aligned: {name}", sensors=[make_row(name, [(name, 1)])], unused=[name])
    assert len(str(report).splitlines()) == 5 and "\x1b" not in str(report)
    translator = Translator(ColumnMap([0], [1], [0], (1,), (1,)), report=report)
    assert str(AlignmentError(translator)) == "Not aligned: hip?[2J?Aligned"
