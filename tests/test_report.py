"""The text of a report, and the downsampling of its loss curves."""

import numpy as np

from dynaae_np import AlignmentError, Report, Translator
from dynaae_np.mappings import ColumnMap


def make_row(name, terms, error=0.012, is_certain=True):
    return {
        "name": name,
        "terms": [[column, gain, 1.0] for column, gain in terms],
        "offset": 0.5,
        "error": error,
        "is_assignment_certain": is_certain,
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
        "Source sensor           Error  From the target's",
        "hip                      1.2%  +2 * a -1 * b +1 * c + 2 more +0.5",
        "goal           not determined  +0.5",
        "Unused: f",
        "Source actuator  Error  From the target's",
        "motor             1.2%  -1 * u +0.5  (assignment uncertain)",
    ]


def test_a_report_without_tables_prints_its_verdict():
    assert str(Report("Cloned.")) == "Cloned."


def test_names_cannot_control_the_terminal():
    name = "hip\x1b[2J\nAligned"
    report = Report(f"Not aligned: {name}", sensors=[make_row(name, [(name, 1)])], unused=[name])
    assert len(str(report).splitlines()) == 4 and "\x1b" not in str(report)
    translator = Translator(ColumnMap([0], [1], [0], (1,), (1,)), report=report)
    assert str(AlignmentError(translator)) == "Not aligned: hip?[2J?Aligned"
