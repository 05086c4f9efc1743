# A copy of an object that was in memory. The values that it uses are in external_policy.pickle.
from soccer.strategies.snapshot import restore


# From study.py, line 51.
def _0():

    def anonymous(observation):
        return 2 * int(observation[0] > 0.4)


external_policy = restore(__file__, [_0])
