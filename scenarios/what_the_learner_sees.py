"""Measure the goal rate gained by observing the keeper's offset, distance or direction."""

import soccer
from soccer import figures

RUNS = 10
EPISODES = 200_000  # More states need more episodes.

observation_settings = {
    "zone alone": {},
    "+ offset": {"sees.offset": 5},
    "+ distance": {"sees.distance": 5},
    "+ direction": {"sees.direction": 4},
    "+ offset and direction": {"sees.offset": 5, "sees.direction": 4},
}
experiment = soccer.Experiment(
    name="what_the_learner_sees",
    cases=[{"arm": name, **settings} for name, settings in observation_settings.items()],
    vary={"keeper": ["sway", "intercept", "charge"]},
    score="shooter",
    episodes=EPISODES,
    runs=RUNS,
)
results = soccer.run(experiment)
gains = results.comparisons.query("versus == 'zone alone'")
print(gains[["group", "arm", "difference", "low", "high", "significant"]].to_string())

ax = figures.dot_intervals(
    list(gains["arm"]),
    *(100 * gains[column] for column in ("difference", "low", "high")),
    groups=list(gains["group"]),
    label="Goal rate gained over observing the zone alone (points)",
    reference=0,
)
figures.save(ax, results.folder / "gains.png")
