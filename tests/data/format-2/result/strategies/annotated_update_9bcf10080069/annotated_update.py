# A copy of an object that was in memory. The values that it uses are in annotated_update.pickle.
from soccer.strategies.snapshot import restore


# From study.py, line 34.
def _0():

    def annotated_update(agent, step):
        q_learning(agent, step)


annotated_update = restore(__file__, [_0])
