"""Finite MDPs read from the transition tables of Gymnasium's toy-text environments."""

import gymnasium
import numpy as np

import proxrl_lib as prl


def build_mdp(name, gamma, *, behaviour_epsilon, target_epsilon):
    """Return a tabular MDP whose policies are epsilon-greedy in the optimal values."""
    env = gymnasium.make(name).unwrapped
    state_count, action_count = env.observation_space.n, env.action_space.n
    terminal_state = state_count
    transition, reward = np.zeros((2, state_count + 1, action_count, state_count + 1))
    transition[terminal_state, :, terminal_state] = 1
    for state, action in np.ndindex(state_count, action_count):
        for probability, next_state, outcome_reward, terminated in env.P[state][action]:
            index = state, action, terminal_state if terminated else next_state
            transition[index] += probability
            reward[index] += probability * outcome_reward
    mean_reward, values = reward.sum(axis=2), np.zeros(state_count + 1)
    for _ in range(200):
        action_values = mean_reward + gamma * transition @ values
        values = action_values.max(axis=1)
    greedy = np.eye(action_count)[action_values.round(9).argmax(axis=1)]
    return prl.FiniteMDP(
        transition,
        np.divide(reward, transition, out=reward, where=transition > 0),
        np.eye(state_count + 1, state_count),
        gamma,
        behaviour=(1 - behaviour_epsilon) * greedy + behaviour_epsilon / action_count,
        target=(1 - target_epsilon) * greedy + target_epsilon / action_count,
        start=np.append(env.initial_state_distrib, 0),
        terminal=np.arange(state_count + 1) == terminal_state,
    )


def build_continuing_mdp(mdp):
    """Return ``build_mdp``'s MDP with each termination replaced by a restart."""
    restart = mdp.transition[:-1, :, -1:] * mdp.start[:-1]
    return prl.FiniteMDP(
        mdp.transition[:-1, :, :-1] + restart,
        (mdp.transition * mdp.reward).sum(axis=2)[:-1],
        mdp.features[:-1],
        mdp.gamma,
        behaviour=mdp.behaviour[:-1],
        target=mdp.target[:-1],
        start=mdp.start[:-1],
    )
