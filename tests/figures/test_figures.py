"""What the figures show, read back from Matplotlib's objects."""

import re
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_rgba
from matplotlib.image import imread

import dynaae_np as dynaae
from dynaae_np import figures
from dynaae_np.mappings import ColumnMap
from stateful_maps import SOURCE_SIZE, make_stateful_case
from synthetic_systems import make_skewed_system


def make_sensor_row(name, *terms, **keys):
    return {"name": name, "terms": list(map(list, terms)), "offset": 0.5, "error": 0.02} | keys


def get_label_texts(labels):
    return [label.get_text().strip() for label in labels]


def make_translator_stub(report):
    def translate(observations):
        return 1 - observations

    translate.report = report
    translate.is_stateful = False
    return translate


def make_transitions(observations):
    return dynaae.Transitions(observations, [0] * len(observations), observations)


PERMUTATION_REPORT = dynaae.Report(
    "",
    sensors=[
        make_sensor_row("$\\price$", ("b", -2.0, -1.0)),
        make_sensor_row("speed", ("$a_$", 0.25, 0.9)),
    ],
    unused=["clock"],
)
DENSE_TERMS = [(f"y{index}", 1.0, 1 - index / 128) for index in range(128)]
DENSE_REPORT = dynaae.Report(
    "", sensors=[make_sensor_row(f"x{index}", *DENSE_TERMS) for index in range(64)]
)


def assert_texts_are_readable(figure):
    figure.draw_without_rendering()  # parsed as mathtext, a name with $ would raise
    texts = [*figure.texts, *figure.axes[0].texts]
    boxes = [text.get_window_extent() for text in texts]
    assert all(box.padded(-1).count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_sensor_plot_sorts_permutation_to_diagonal():
    axes = figures.sensors(PERMUTATION_REPORT).axes[0]
    np.testing.assert_array_equal(axes.collections[0].get_array(), [[-1, 0, 0], [0, 0.9, 0]])
    texts = get_label_texts(axes.texts)
    assert texts[:2] == ["$\\price$", "= -2 * b +0.5 (error 0.020)"]
    assert texts[-3:] == ["b", "$a_$", "clock (unused)"]


@pytest.mark.parametrize("report", [PERMUTATION_REPORT, DENSE_REPORT], ids=["2", "64 x 128"])
def test_sensor_plot_labels_are_plain_text_without_overlap_or_clipping(report):
    figure = figures.sensors(report)
    figures.add_verdict(figure, replace(report, verdict="Not aligned: $a_$ is wrong. " * 500))
    assert_texts_are_readable(figure)


def test_sensor_plot_is_bounded_and_keeps_the_changed_sensors():
    name = "start\n" + "x" * 5000 + "end"
    rows = [make_sensor_row("copy", status="rebuilt")] * 300
    rows.append(make_sensor_row(name, (name, 1.0, 1.0), status="changed"))
    figure = figures.sensors(dynaae.Report("", sensors=rows, unused=list(map(str, range(900)))))
    assert max(figure.get_size_inches()) * figures.DPI < 5000
    texts = get_label_texts(figure.axes[0].texts)
    assert texts.count("copy") == 127 and re.fullmatch(r"start\?x+…x+end", texts[2 * 127])
    assert "1 changed, 300 rebuilt (at most 128 sensors" in figure.texts[0].get_text()


def test_heat_maps_state_each_status():
    rows = [
        make_sensor_row("speed", status="estimated"),
        make_sensor_row("hip", ("a", 1.0, 1.0), status="unchanged", noise=0.05),
    ]
    for figure in (
        figures.sensors(dynaae.Report("", sensors=rows)),
        figures.actuators(dynaae.Report("", actuators=rows)),
    ):
        assert get_label_texts(figure.axes[0].texts)[1:4:2] == [
            "estimated = history (error 0.020)",
            "unchanged (error 0.020, noise 0.05)",
        ]


def test_signal_plot_overlays_the_translated_target_on_the_most_similar_source_log():
    case = make_stateful_case(3)  # it has an action map
    rows = [make_sensor_row(f"$x_${index}", status="changed") for index in range(SOURCE_SIZE)]
    translator = replace(case.translator, report=dynaae.Report("", sensors=rows))
    episodes = {"episode_index": np.cumsum(case.is_first)}
    states = case.translate_rows()
    source = dynaae.Transitions(states, case.actions, states, **episodes)
    other_source = dynaae.Transitions(states + 1, 3 * case.actions, states, **episodes)
    readings = case.observations[:, ::-1]
    actions = translator.translate_action(case.actions)
    target = dynaae.Transitions(readings, actions, readings, "edcba", **episodes)

    figure = figures.signals(translator, target.take(np.arange(40)[::-1]), [other_source, source])
    source_lines, target_lines = (each.get_segments() for each in figure.axes[0].collections)
    assert len(source_lines) == 2 * SOURCE_SIZE
    np.testing.assert_allclose(
        np.vstack(target_lines[::2]), np.vstack(source_lines[::2]), atol=1e-4
    )
    assert_texts_are_readable(figure)


def test_signal_plot_shows_a_wrong_sign_despite_a_sentinel_and_a_constant(rng):
    states = np.c_[rng.uniform(1, 2, 150), np.zeros(150)]
    readings = states.copy()
    readings[7, 0] = -999
    report = dynaae.Report("", sensors=[make_sensor_row("speed"), make_sensor_row("goal")])
    translator = dynaae.Translator(ColumnMap([0, 1], [-1, 1], [0, 0], (2,), (2,)), report=report)
    axes = figures.signals(translator, make_transitions(readings), make_transitions(states)).axes[0]
    source_trace, target_trace = (each.get_segments()[0] for each in axes.collections)
    assert source_trace[:, 1].min() - target_trace[:, 1].max() > 0.25
    assert get_label_texts(axes.texts)[3:] == ["goal", "1", "-1"]


@pytest.mark.parametrize("aligned", [True, False, None])
def test_only_a_refused_figure_has_a_red_banner_and_frame(tmp_path, rng, aligned):
    translator = make_translator_stub(dynaae.Report("A verdict.", aligned=aligned))
    (path,) = figures.save_all(translator, make_transitions(rng.random((20, 8, 8))), f"{tmp_path}/")
    pixels = imread(path)[[2, -2], -10]
    assert (pixels[:, 0] > 2 * pixels[:, 1]).tolist() == [aligned is False] * 2


def test_the_verdict_covers_no_part_of_a_figure(small_agent):
    figure = figures.latents(small_agent, make_skewed_system(1, count=50)[0])
    figures.add_verdict(figure, dynaae.Report("Aligned.", aligned=True))
    figure.draw_without_rendering()
    assert get_label_texts(figure.texts) == ["ALIGNED", "Aligned."]
    banner_box = figure.artists[0].get_window_extent()
    assert not any(axes.get_tightbbox().overlaps(banner_box) for axes in figure.axes)
    assert not figure.axes[-1].get_legend().get_window_extent().overlaps(figure.axes[-1].bbox)


def test_latent_plot_colors_points_by_the_agents_action(small_agent):
    target, _ = make_skewed_system(1, count=300)
    figure = figures.latents(small_agent, target)
    values = figure.axes[-1].collections[0].get_array()
    np.testing.assert_array_equal(np.sort(values), np.sort(small_agent.act(target.observations)))
    assert get_label_texts(figure.axes[-1].get_legend().texts) == ["−90", "90"]


def test_latent_plot_gives_three_actions_distinct_colors(rng):
    observations = rng.uniform(0, 3, (300, 1))
    log = dynaae.Transitions(observations, observations[:, 0].astype(int), observations)
    figure = figures.latents(dynaae.train(log, config=dynaae.Config(source_steps=40)), log)
    legend_colors = [
        to_rgba(handle.get_color()) for handle in figure.axes[-1].get_legend().legend_handles
    ]
    assert len(legend_colors) == 3
    for first, second in combinations(legend_colors, 2):
        assert np.linalg.norm(np.subtract(first, second)) > 0.5
    for axes in figure.axes:
        np.testing.assert_allclose(axes.collections[0].to_rgba(np.arange(3)), legend_colors)


@pytest.mark.parametrize("plot", [figures.latents, figures.reconstructions])
def test_plots_of_source_data_raise_value_error_without_samples(small_agent, plot):
    target, _ = make_skewed_system(1, count=50)
    with pytest.raises(ValueError, match="no source samples"):
        plot(replace(small_agent, samples=[]), target)


def test_loss_plot_keeps_each_terms_color_across_panels(small_agent):
    keys = ["source/reconstruction", "source/next_observation", "source/prior"]
    keys += ["target/reconstruction", "target/adversarial", "target/next_observation"]
    report = dynaae.Report("", curves=dict.fromkeys(keys, [2, 1]))
    source_colors, target_colors = (
        {line.get_label(): line.get_color() for line in axes.lines}
        for axes in figures.curves(replace(small_agent, report=report)).axes
    )
    assert source_colors["next observation"] == target_colors["next observation"]
    assert len({*source_colors.values(), *target_colors.values()}) == 4


def test_loss_plot_ignores_legacy_keys_and_its_legend_does_not_overlap(small_agent):
    report = replace(small_agent.report, curves=small_agent.report.curves | {"match/1": [2, 1]})
    figure = figures.curves(replace(small_agent, report=report))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert "next observation" in get_label_texts(axes.get_legend().texts)
    legend_box = axes.get_legend().get_window_extent()
    assert not legend_box.overlaps(axes.bbox)
    assert legend_box.y0 >= 0


@pytest.mark.parametrize("shape", [(8, 6), (8, 6, 1), (8, 6, 3), (3, 8, 6), (4, 8, 6)])
def test_image_grid_accepts_each_channel_layout(rng, shape):
    target = make_transitions(rng.random((20, *shape)))
    figure = figures.translations(lambda images: 1 - images, target)
    expected_shape = (8, 7 * figures.GALLERY_COLUMN_COUNT, 3)
    assert [axes.images[0].get_array().shape for axes in figure.axes] == [expected_shape] * 2


@pytest.mark.parametrize(
    ("shape", "report", "expected_name"),
    [((8, 8), dynaae.Report(""), "translations"), ((3,), PERMUTATION_REPORT, "sensors")],
)
def test_save_all_selects_plot_by_shape(tmp_path, rng, shape, report, expected_name):
    target = make_transitions(rng.random((20, *shape)))
    paths = figures.save_all(make_translator_stub(report), target, f"{tmp_path}/run.")
    assert paths == [f"{tmp_path}/run.{expected_name}.png"]
    assert Path(paths[0]).read_bytes().startswith(b"\x89PNG")


def test_failed_write_keeps_the_previous_figure_and_names_the_path(tmp_path, rng):
    resource = pytest.importorskip("resource")  # POSIX only
    path = tmp_path / "translations.png"
    path.write_bytes(b"previous")
    translator = make_translator_stub(dynaae.Report(""))
    target = make_transitions(rng.random((20, 8, 8)))
    figures.save_all(translator, target, f"{tmp_path}/complete.")  # completes the lazy imports

    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, hard_limit))
    try:
        with pytest.raises(OSError, match=re.escape(str(path))):
            figures.save_all(translator, target, f"{tmp_path}/")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert path.read_bytes() == b"previous"
    assert sorted(tmp_path.iterdir()) == [tmp_path / "complete.translations.png", path]
