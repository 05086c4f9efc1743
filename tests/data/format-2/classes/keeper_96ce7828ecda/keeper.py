# A copy of an object that was in memory. The values that it uses are in keeper.pickle.
from soccer.strategies.snapshot import restore


# From classes.py, line 42.
def _0():

    def keeper(view):
        style = replace(Style(), depth=4.0)
        assert Base(1) < Base(2) and 'depth=4.0' in repr(style) and (Counter(1) == Counter(count=1))
        x = Spot(52.5).shift().x - style.depth - style.scale - STYLES[Style()]
        return (x, Pair(0).y + Spot(0).y + style.sides[1] + Counter().count)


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


# From classes.py, line 28.
def _2():

    def anonymous():
        return (1, 2)


# From dataclasses.py, line 233.
def _3(repr_running, user_function):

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


# From classes.py, line 35.
def _4():

    def __post_init__(self):
        self.count += 1


# From dataclasses.py, line 233.
def _5(repr_running, user_function):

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


# From __init__.py, line 469.
def _6(_tuple):

    def __getnewargs__(self):
        """Return self as a plain tuple.  Used by copy and pickle."""
        return _tuple(self)


# From __init__.py, line 461.
def _7(repr_fmt):

    def __repr__(self):
        """Return a nicely formatted representation string"""
        return self.__class__.__name__ + repr_fmt % self


# From __init__.py, line 465.
def _8(_dict, _zip):

    def _asdict(self):
        """Return a new dict which maps field names to their values."""
        return _dict(_zip(self._fields, self))


# From __init__.py, line 442.
def _9(_len, num_fields, tuple_new):

    def _make(cls, iterable):
        result = tuple_new(cls, iterable)
        if _len(result) != num_fields:
            raise TypeError(f'Expected {num_fields} arguments, got {len(result)}')
        return result


# From __init__.py, line 452.
def _10(_map, field_names):

    def _replace(self, /, **kwds):
        result = self._make(_map(kwds.pop, field_names, self))
        if kwds:
            raise ValueError(f'Got unexpected field names: {list(kwds)!r}')
        return result


# From classes.py, line 16.
def _11():

    def shift(self):
        return self._replace(x=self.x - 1)


# From __init__.py, line 469.
def _12(_tuple):

    def __getnewargs__(self):
        """Return self as a plain tuple.  Used by copy and pickle."""
        return _tuple(self)


# From __init__.py, line 461.
def _13(repr_fmt):

    def __repr__(self):
        """Return a nicely formatted representation string"""
        return self.__class__.__name__ + repr_fmt % self


# From __init__.py, line 465.
def _14(_dict, _zip):

    def _asdict(self):
        """Return a new dict which maps field names to their values."""
        return _dict(_zip(self._fields, self))


# From __init__.py, line 442.
def _15(_len, num_fields, tuple_new):

    def _make(cls, iterable):
        result = tuple_new(cls, iterable)
        if _len(result) != num_fields:
            raise TypeError(f'Expected {num_fields} arguments, got {len(result)}')
        return result


# From __init__.py, line 452.
def _16(_map, field_names):

    def _replace(self, /, **kwds):
        result = self._make(_map(kwds.pop, field_names, self))
        if kwds:
            raise ValueError(f'Got unexpected field names: {list(kwds)!r}')
        return result


keeper = restore(__file__, [_0, _1, _2, _3, _4, _5, _6, _7, _8, _9, _10, _11, _12, _13, _14, _15, _16])
