"""A text table gives the same log however it was saved, or an error that names the cause."""

import gzip
import logging

import numpy as np
import pytest

from dynaae_np import Transitions

REFERENCE_CSV = """episode,step,x,Speed,action,reward
0,0,0.5,-1.25,1,0
0,1,1.5,2.125,0,1
0,2,2.5,3,1,1
1,0,7.5,4e-3,2,0
1,1,8.5,5,0,1
"""


@pytest.fixture
def load_text(tmp_path):
    def load(text, *arguments, encoding="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return Transitions.load(tmp_path / "log.csv", *arguments, **options)

    return load


def transform_lines(transform_header, transform_row):
    header, *rows = REFERENCE_CSV.splitlines()
    return "\n".join([transform_header(header), *map(transform_row, rows)])


def append_cells(header_cell, row_cell):
    return transform_lines(lambda line: line + header_cell, lambda line: line + row_cell)


def quote_cells(line):
    return '"' + line.replace(",", '","').replace(".", ",") + '"'


CSV_VARIANTS = {
    "reference": REFERENCE_CSV,
    "semicolons": REFERENCE_CSV.replace(",", ";"),
    "tabs": REFERENCE_CSV.replace(",", "\t"),
    "padded cells": REFERENCE_CSV.replace(",", " , "),
    "spaces": REFERENCE_CSV.replace(",", "   ").replace("\n", " \n  "),
    "decimal commas": REFERENCE_CSV.replace(",", ";").replace(".", ","),
    "quoted": transform_lines(quote_cells, quote_cells),
    "byte-order mark": "\ufeff" + REFERENCE_CSV,
    "CRLF": REFERENCE_CSV.replace("\n", "\r\n"),
    "CR": REFERENCE_CSV.replace("\n", "\r"),
    "capitals": REFERENCE_CSV.replace("episode,step", "Episode,STEP").replace("action", "Action"),
    "empty rows": "\n" + REFERENCE_CSV.replace("\n", "\n\n,,,,,\n"),
    "title": "Actions of run 3, Monday,,,,\n\n" + REFERENCE_CSV,
    "long preamble": '"gain","1,2"\n' * 150 + REFERENCE_CSV,
    "savetxt": "# " + REFERENCE_CSV + "# end of run\n",
    "units": REFERENCE_CSV.replace("reward\n", "reward\n,-,m,m/s,1,\n"),
    "index": transform_lines(",{},".format, "7,{},".format),
    "trailing separator in rows": append_cells("", ","),
    "trailing separator in header": append_cells(",", ""),
    "constant time": append_cells(",Time (s)", ",12:00"),
    "text": append_cells(",mode,rate", ",AUTO,50Hz"),
    "notes": append_cells(",Notes", ',"no action, yet"'),
    "line break": append_cells(",operator", ',"first\nsecond"'),
    "labels": REFERENCE_CSV.replace("\n0,", "\nfirst,").replace("\n1,", "\nsecond,"),
    "reversed": "\n".join(REFERENCE_CSV.splitlines()[index] for index in (0, 5, 4, 3, 2, 1)),
    "flags": REFERENCE_CSV.replace("episode,step", "index,done")
    .replace(",0,0.5", ",False,0.5")
    .replace("0,1,1.5", "0,FALSE,1.5")
    .replace("0,2,2.5", "0,True,2.5"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_every_variant_gives_the_same_log(load_text, variant):
    log = load_text(CSV_VARIANTS[variant])
    assert log.names == ("x", "Speed")
    assert log.observations.tolist() == [[0.5, -1.25], [1.5, 2.125], [7.5, 0.004]]
    assert log.next_observations.tolist() == [[1.5, 2.125], [2.5, 3], [8.5, 5]]
    np.testing.assert_array_equal(log.actions, np.int64([1, 0, 2]), strict=True)


def test_tsv_names_may_have_commas(load_text):
    log = load_text("x, y, z, w\tdrive, left\n0,5\t1,5\n2,5\t3,5\n", "drive, left")
    assert (log.names, log.action_names) == (("x, y, z, w",), ("drive, left",))
    assert (log.observations.item(), log.actions.item()) == (0.5, 1.5)


def test_column_roles_are_logged_and_kept(load_text, caplog):
    with caplog.at_level(logging.INFO, "dynaae_np"):
        log = load_text(REFERENCE_CSV)
    assert "sensor columns ['x', 'Speed']" in caplog.text
    assert log.column_roles["reward"] == ("reward",)


def test_next_columns_and_numbered_actions_in_any_order(load_text):
    log = load_text("next_b,action_10,T,action_2,b,T_next,t\n4,0.5,1,1,2,3,0\n")
    assert (log.observations.tolist(), log.next_observations.tolist()) == ([[1, 2]], [[3, 4]])
    assert log.actions.tolist() == [[1, 0.5]]


@pytest.mark.parametrize("actions", [["Steer", "gas"], "steer, gas", "st*,g?s"])
def test_selected_actions_are_in_the_order_of_their_patterns(load_text, actions):
    log = load_text("gas,x,steer,next_x\n1.0,2,3.0,4\n", actions)
    np.testing.assert_array_equal(log.actions, [[3.0, 1.0]], strict=True)
    assert (log.names, log.action_names) == (("x",), ("steer", "gas"))


def test_boolean_actions_have_the_dtype_of_an_array(load_text):
    log = load_text("x,action_a,action_b\n1,True,False\n2,false,TRUE\n3,True,True\n")
    np.testing.assert_array_equal(log.actions, [[True, False], [False, True]], strict=True)


def test_integer_actions_with_many_levels_are_continuous(load_text):
    text = "x,action\n" + "".join(f"{index % 7},{1000 + index}\n" for index in range(300))
    assert load_text(text).actions.dtype == float
    assert load_text(text, discrete_actions=True).discrete_actions


def test_header_may_exceed_the_largest_csv_cell(load_text):
    header = "".join(f"pixel_position_{index}," for index in range(7000))
    log = load_text(f"{header}action,done\n" + ("1," * 7000 + "0,0\n") * 3)
    assert log.names[-1] == "pixel_position_6999"


def test_no_transition_spans_a_missing_step(load_text):
    log = load_text(REFERENCE_CSV.replace("0,1,1.5,2.125,0,1\n", ""))
    assert log.observations.tolist() == [[7.5, 0.004]]


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "inf"])
def test_incomplete_row_is_dropped_and_counted(load_text, cell):
    cells = [*range(7), cell, *range(8, 20)]
    log = load_text("x,action\n" + "".join(f"{value},1\n" for value in cells))
    assert log.observations.ravel().tolist() == [*range(6), *range(8, 19)]
    assert log.incomplete_row_count == 1


def test_final_observation_needs_no_action(load_text):
    log = load_text("episode,x,action\n0,1,1\n0,2,0\n0,3,\n1,7,1\n1,8,\n")
    assert log.next_observations.ravel().tolist() == [2, 3, 8]


def test_line_numbers_count_line_breaks_across_chunks(load_text):
    padding = ",0" * 2000  # makes a chunk 50 lines, so that one ends within a cell
    header = "x,action,notes" + "".join(f",s{index}" for index in range(2000))
    text = f"{header}\n" + f'1,0,"a\nb\nc"{padding}\n' * 20 + f"error,0,{padding}\n"
    with pytest.raises(ValueError, match="row 62, column 'x': found 'error'"):
        load_text(text)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (REFERENCE_CSV.replace("2.125", ""), "row 3, column 'Speed': found an empty.* 20%"),
        ("Title\n\n" + REFERENCE_CSV.replace("7.5", "ERR"), "row 7, column 'x': found 'ERR'"),
        (REFERENCE_CSV.replace("\n1,1", "\n,1"), "row 6, column 'episode'"),
        (REFERENCE_CSV.replace(".", ","), "row 2: found 8 cells; the header has 6"),
        (REFERENCE_CSV[:-3], "row 6: found 5 cells"),
        (CSV_VARIANTS["tabs"].replace("2.125", "2,125"), "found '2,125'; expected .* 1234.5"),
        (CSV_VARIANTS["decimal commas"].replace("2,125", "2.125"), "'2.125'; expected .* 1234,5"),
        (REFERENCE_CSV.replace(".5,", ".5 m,"), "row 2, column 'x': found '0.5 m'"),
        (REFERENCE_CSV * 2, "row 7, column 'x'"),
        (REFERENCE_CSV.replace(",1\n", ',"1\n', 1), "row 3: .* never closed"),
        (REFERENCE_CSV.replace("action", "torque"), r"'torque'.*actions= \(--actions\)"),
        (REFERENCE_CSV.replace("reward", "left_action"), "'left_action' may or may not be"),
        (REFERENCE_CSV.replace("Speed", "x"), "'x' more than once"),
        (REFERENCE_CSV.replace("reward", "next_x"), r"no next_ column for \['Speed'\]"),
        (REFERENCE_CSV.splitlines()[0], "empty"),
        ("", "no header"),
        ("1,2\n3,4\n", "no header"),
        ("action,done\n1,0\n0,0\n1,0\n", "no sensor"),
    ],
    ids=lambda text: text[-20:],
)
def test_invalid_table_error_names_location(load_text, text, expected_message):
    with pytest.raises(ValueError, match=f"log.csv: .*{expected_message}"):
        load_text(text)


def test_other_encoding_raises_value_error(load_text):
    with pytest.raises(ValueError, match="save it as UTF-8"):
        load_text(REFERENCE_CSV, encoding="utf-16")


@pytest.mark.parametrize(
    ("header", "line", "line_count", "unit"),
    [
        (b"x,action\n", b"a,0\n", 11_000_000, "rows"),
        (b"x," * 999 + b"action\n", b"a,0\n", 1_100_000, "bytes"),
        (b"x,action\n", b"0", 2**25, "too long"),
    ],
    ids=["rows", "bytes", "line"],
)
def test_oversized_gzip_is_rejected_before_parsing(tmp_path, header, line, line_count, unit):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(header + line * line_count, 1))
    with pytest.raises(ValueError, match=f"{unit}; the limit is"):
        Transitions.load(tmp_path / "log.csv.gz")
