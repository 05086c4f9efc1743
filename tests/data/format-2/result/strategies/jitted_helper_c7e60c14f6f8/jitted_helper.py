# A copy of an object that was in memory. The values that it uses are in jitted_helper.pickle.
from soccer.strategies.snapshot import restore


# From study.py, line 28.
def _0():

    def jitted_helper(view, depth):
        if view.shot:
            return cut_off(view)
        return (52.5 - depth - STYLE.depth * Mode.RUSH, halve(view.ball.y) / 3)


# From dataclasses.py, line 233.
def _1(repr_running, user_function):

    def wrapper(self):
        key = (id(self), _thread.get_ident())
        if key in repr_running:
            return '...'
        repr_running.add(key)
        try:
            result = user_function(self)
        finally:
            repr_running.discard(key)
        return result


# From study.py, line 10.
def _2():

    def halve(y):
        return y / 2


jitted_helper = restore(__file__, [_0, _1, _2])
