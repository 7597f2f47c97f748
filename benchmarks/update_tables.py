"""Regenerate the tables in README.md and docs/ from benchmarks/results, and the shifts' figure."""

from dynaae_np.experiments.shifts import SHIFTS
from harness import result_tables
from plots import plot_shift_examples
from tasks.digit_shifts import EXTRA_SHIFTS

if __name__ == "__main__":
    for path in result_tables.DOCUMENTATION_PAGES:
        path.write_text(result_tables.update_tables(path.read_text("utf-8")), "utf-8")
    plot_shift_examples(SHIFTS | EXTRA_SHIFTS, result_tables.RESULTS_DIRECTORY / "shifts.png")
