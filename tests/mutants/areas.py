"""What is mutated, which checks may catch it, and which mutants change nothing."""

from typing import NamedTuple


class Area(NamedTuple):
    """Functions by file of the library, and the checks that may catch their mutants.

    A check is a pattern for chapters, or the arguments of one call to pytest. An area
    with a ``sample_size`` tries only that many of its mutants, drawn with a fixed seed.
    """

    name: str
    functions: dict[str, tuple[str, ...]]
    checks: tuple[str, ...]
    sample_size: int | None = None


# No test file is listed for these: the book's claims must catch them unaided.
_CHAPTERS = ("chapters/*.ipynb", "appendices/*.ipynb")
_SAMPLE_SIZE = 12

AREAS = (
    Area(
        "update rules",
        {
            "rules/updates.py": ("*",),
            "rules/prox_free.py": ("update",),
            "rules/base.py": ("Rule.step_factor",),
        },
        _CHAPTERS,
    ),
    Area("traces", {"problems/eligibility.py": ("*_trace",)}, _CHAPTERS),
    Area(
        "extragradient and accelerated schemes",
        {"rules/schemes.py": ("*_step",)},
        _CHAPTERS,
    ),
    Area(
        "proximal maps",
        {
            "prox.py": (
                "soft_threshold",
                "_clip",
                "compute_simplex_threshold",
                "_project_onto_l2_ball",
                "*.formula",
                "*._compute_value",
            )
        },
        ("chapters/02-*.ipynb", "tests/test_prox.py"),
    ),
    Area(
        "mirror maps",
        {"mirror.py": ("*.step", "*.value", "*.to_*", "*.divergence")},
        ("chapters/03-*.ipynb", "tests/test_prox.py", "tests/test_p_norm.py"),
    ),
    Area(
        "objectives",
        {
            "problems/moments.py": ("Moments.*",),
            "metrics.py": ("mspbe", "neu", "tdc_system"),
            "problems/mdp.py": ("FiniteMDP.ms?e",),
        },
        ("chapters/06-*.ipynb", "tests/problems/test_mdp.py"),
    ),
    Area(
        "saddle-point error",
        {"metrics.py": ("saddle_error", "_maximize_on_ball")},
        ("tests/test_metrics.py",),
    ),
    Area(
        "A, b and C",
        {
            "problems/transitions.py": (
                "Transitions._compute_moments",
                "Transitions.weighted_covariance",
            ),
            "problems/mdp.py": (
                "FiniteMDP.[PR]",
                "FiniteMDP.compute_chain",
                "FiniteMDP.moments",
            ),
        },
        ("chapters/06-*.ipynb", "tests/problems/test_mdp.py"),
    ),
    Area(
        "schedules",
        {
            "rules/default_steps.py": ("*",),
            "analysis/schedules.py": ("*",),
            "online/default_schedule.py": ("*",),
            "online/row_statistics.py": ("*",),
            "online/planned_updates.py": ("*",),
            "online/feature_scaling.py": ("*",),
            "online/stability_guard.py": ("*",),
        },
        ("tests/online/test_schedule_parts.py", "tests/online/test_default_steps.py"),
        _SAMPLE_SIZE,
    ),
    Area(
        "batch solvers",
        {
            f"batch/{name}.py": ("*",)
            for name in (
                "active_set",
                "certificate",
                "dantzig",
                "lars",
                "lstd",
                "solving",
                "td_system",
            )
        },
        (
            "tests/batch/test_solve.py",
            "tests/batch/test_lars.py",
            "tests/batch/test_lstd.py",
        ),
        _SAMPLE_SIZE,
    ),
    Area(
        "evaluation",
        {
            f"evaluation/{name}.py": ("*",)
            for name in (
                "actors",
                "collecting",
                "grid_search",
                "importance_sampling",
                "interval",
                "penalty_search",
                "projected_score",
                "standardization",
            )
        },
        (
            "tests/evaluation/test_collect.py",
            "tests/evaluation/test_evaluate_policy.py",
            "tests/evaluation/test_select_features.py",
            "tests/evaluation/test_tune.py",
        ),
        _SAMPLE_SIZE,
    ),
    Area(
        "control",
        {
            f"control/{name}.py": ("*",)
            for name in (
                "actor_critic",
                "critic",
                "greedy_policy",
                "default_steps",
                "learner",
                "policies",
                "safe_sets",
            )
        },
        (
            "tests/control/test_online_control.py",
            "tests/control/test_actor_critic.py",
            "tests/control/test_safe_sets.py",
        ),
        _SAMPLE_SIZE,
    ),
)

# A mutant's name, and why no result can differ.
EQUIVALENT: dict[str, str] = {
    "Entropy.step: return super().step(x, np.where(x > 0, gradient, 1), step_size)": (
        "log 0 is −∞ whatever finite step is added"
    ),
}
