# A copy of an object that was in memory. The values that it uses are in external.pickle.
from soccer.strategies.snapshot import restore


# From study.py, line 50.
def _0():

    def external(env, episodes, seed):
        return lambda observation: 2 * int(observation[0] > 0.4)


external = restore(__file__, [_0])
