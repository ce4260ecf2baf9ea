"""Off-policy mountain-car logs, and Monte Carlo values that use no library code."""

import gymnasium
import numpy as np

import proxrl_lib as prl

BOUNDS = [-1.2, -0.07], [0.6, 0.07]
GAMMA = 0.99
BEHAVIOUR_EPSILON, TARGET_EPSILON = 0.3, 0.1


def make_policy(epsilon):
    """Push in the direction of the velocity, or with probability epsilon at random."""
    one_hot = np.eye(3)
    return lambda state: epsilon / 3 + (1 - epsilon) * one_hot[2 * int(state[1] >= 0)]


def collect_log(features, row_count, seed):
    return prl.collect(
        gymnasium.make("MountainCar-v0"),
        features,
        GAMMA,
        steps=row_count,
        behaviour=make_policy(BEHAVIOUR_EPSILON),
        target=make_policy(TARGET_EPSILON),
        seed=seed,
    )


def simulate_values(states, rollout_count=50, seed=0):
    """The target's mean discounted return from each state, with no time limit."""
    rng = np.random.default_rng(seed)
    position, velocity = np.repeat(np.asarray(states, float), rollout_count, axis=0).T
    returns, is_running, discount = np.zeros(len(position)), np.ones(len(position), bool), 1
    while is_running.any():
        explores = rng.random(len(position)) < TARGET_EPSILON
        force = np.where(
            explores, rng.integers(-1, 2, len(position)), 2 * (velocity >= 0) - 1
        )
        velocity = np.clip(
            velocity + 0.001 * force - 0.0025 * np.cos(3 * position), -0.07, 0.07
        )
        position = np.clip(position + velocity, -1.2, 0.6)
        velocity[(position == -1.2) & (velocity < 0)] = 0
        returns -= discount * is_running
        is_running &= (position < 0.5) | (velocity < 0)
        discount *= GAMMA
    return returns.reshape(-1, rollout_count).mean(axis=1)
