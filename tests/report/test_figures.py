"""The numbers that figures draw."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from trl_crl.report.curves import comparison_plots
from trl_crl.report.style import line_styles
from trl_crl.report.task_views import principal_components, score_matrix, task_plots


def figures(groups):
    return {plot.name: plot.figure for plot in comparison_plots(groups)}


def test_curves_average_the_finished_seeds(sweep):
    long = {"episodes_per_task": 20}
    (group,) = sweep(long, {"seed": 1, **long}, {"seed": 2, "finished": False, **long})["point"]
    drawn = figures([group])
    assert list(drawn) == ["training-error", "evaluation-error", "evaluation-return"]
    overall = np.array([run.evaluation["error"] for run in group.runs[:2]]).reshape(2, 4, 4).mean((0, 2))
    assert drawn["evaluation-error"].axes[0].lines[0].get_ydata() == pytest.approx(overall)

    returns = np.array([run.evaluation["return"] for run in group.runs[:2]]).reshape(2, 4, 4)
    for axes, reduce in zip(drawn["evaluation-return"].axes, (np.max, np.mean, np.min), strict=True):
        episodes, values = axes.lines[0].get_data()
        assert episodes.tolist() == [20, 40, 60, 80]
        assert values == pytest.approx(reduce(returns, axis=2).mean(axis=0))

    errors = np.mean([run.episodes["error"] for run in group.runs[:2]], axis=0)
    smooth = drawn["training-error"].axes[0].lines[0].get_ydata()
    assert smooth[1:] == pytest.approx((errors[1:] + errors[:-1]) / 2)


def test_return_by_beta_shows_only_agents_whose_beta_varies(sweep):
    betas = [
        {"agent": "srd", "settings": {"replay.beta": beta}, "summary": {"online_return": value}}
        for beta, value in [(0.9, -1.0), (0.1, -3.0)]
    ]
    groups = sweep(*betas, {"agent": "usrd"})["point"]
    (curve,) = figures(groups)["return-by-beta"].axes[0].containers
    assert curve.lines[0].get_xydata().tolist() == [[0.1, -3.0], [0.9, -1.0]]
    assert "return-by-beta" not in figures(groups[1:])


def test_heat_map_puts_shuffled_tasks_in_training_order(sweep):
    (group,) = sweep({"order": (2, 0, 3, 1)})["point"]
    by_checkpoint = group.runs[0].evaluation["error"].to_numpy().reshape(4, 4)
    assert score_matrix(group.runs[0]).to_numpy() == pytest.approx(by_checkpoint.T[[2, 0, 3, 1]])
    heat_map = next(task_plots(group)).figure.axes[0]
    assert [label.get_text() for label in heat_map.get_yticklabels()] == ["2", "0", "3", "1"]


@pytest.mark.parametrize(("rank", "size"), [(2, 6), (1, 1)])
def test_projection_keeps_distances_within_a_plane(rank, size):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(9, rank)) @ rng.normal(size=(rank, size)) + 5
    projected = principal_components(points)
    assert projected.shape == (9, 2)
    assert pdist(projected) == pytest.approx(pdist(points))


def test_agents_keep_their_colour_and_each_swept_value_has_its_own():
    swept = [(agent, f"{agent} beta={beta}") for agent in ("rd", "srd") for beta in range(5)]
    styles = line_styles([("sac", "sac"), ("mine", "mine"), *swept])
    colours = [style["color"] for style in styles]
    assert [style["color"] for style in line_styles([("mine", "mine lr=1"), ("sac", "sac")])] == colours[
        1::-1
    ]
    assert colours[2:7] == colours[7:] and len(set(colours)) == 7
    assert len({str(style) for style in styles}) == 12
