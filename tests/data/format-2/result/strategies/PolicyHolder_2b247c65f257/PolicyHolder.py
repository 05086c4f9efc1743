# A copy of an object that was in memory. The values that it uses are in PolicyHolder.pickle.
from soccer.strategies.snapshot import restore


# From study.py, line 46.
def _0():

    def __call__(self, view):
        return int(view.ball.x > self.policy.zones.columns[1]) + len(self.policy.actions) * (view.keeper.y > 0)


# From study.py, line 43.
def _1():

    def __init__(self, policy):
        self.policy = policy


PolicyHolder = restore(__file__, [_0, _1])
