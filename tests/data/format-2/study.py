import enum, math, os, sys, json, shutil
from dataclasses import dataclass
from pathlib import Path
import numba, numpy as np
import soccer
from soccer.learning.updates import q_learning
from soccer.strategies.keepers import cut_off


@numba.njit
def halve(y):
    return y / 2


class Mode(enum.IntEnum):
    WAIT = 0
    RUSH = 1


@dataclass
class Style:
    depth: float = 4.0


STYLE = Style()


def jitted_helper(view: soccer.View, depth=2.0):
    if view.shot:
        return cut_off(view)
    return 52.5 - depth - STYLE.depth * Mode.RUSH, halve(view.ball.y) / 3


def annotated_update(agent: soccer.Agent, step: soccer.Step):
    q_learning(agent, step)


def annotated_reward(before: soccer.View, after: soccer.View, outcome: soccer.Outcome):
    return outcome.success - 2.0 * outcome.failure


class PolicyHolder:
    def __init__(self, policy):
        self.policy = policy

    def __call__(self, view):
        return int(view.ball.x > self.policy.zones.columns[1]) + len(self.policy.actions) * (view.keeper.y > 0)


def external(env, episodes, seed):
    return lambda observation: 2 * int(observation[0] > 0.4)


Path("keeper_file.py").write_text('import json\nimport helper\nDEPTH = json.load(open("depth.json"))\ndef keeper(view):\n    return 52.5 - DEPTH, helper.FOLLOW * view.ball.y\n')
Path("helper.py").write_text("FOLLOW = 0.2\n")
Path("depth.json").write_text("3.0\n")
zones = {"zones": "2x2"}
first = soccer.train("shooter", "sway", episodes=300, settings=zones).policy
cases = [
    {"arm": "jitted helper", "shooter": "near", "keeper": jitted_helper},
    {"arm": "data file", "shooter": "near", "keeper": "keeper_file.py:keeper"},
    {"arm": "annotations", "learner": annotated_update, "reward": annotated_reward},
    {"arm": "policy holder", "state": PolicyHolder(first)},
    {"arm": "external", "learner": external},
    {"arm": "saved policy", "shooter": first},
    {"arm": "warm start", "initial_policy": first},
]
e = soccer.Experiment(name="stored", cases=cases, score="shooter", runs=2, episodes=300, test_episodes=100, best_found=False, settings=zones)
r = soccer.run(e, "result")
print(r.summary[["arm","success_rate"]])
k = soccer.train("keeper", "near", episodes=300, settings=zones | {"keeper.actions": ["sway", jitted_helper, "keeper_file.py:keeper"]}).policy
soccer.save_player(k, "keeper/policy.json")
print(soccer.evaluate("near", k, 1000).outcomes)
