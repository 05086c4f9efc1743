# A copy of an object that was in memory. The values that it uses are in annotated_reward.pickle.
from soccer.strategies.snapshot import restore


# From study.py, line 38.
def _0():

    def annotated_reward(before, after, outcome):
        return outcome.success - 2.0 * outcome.failure


annotated_reward = restore(__file__, [_0])
