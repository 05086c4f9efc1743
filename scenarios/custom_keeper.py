"""Compare your own keeper with three built-in ones, at several keeper speeds."""

import soccer

RUNS = 30


def shadow(view):
    """Return the point to run to: 2 m off the goal line, following the ball's side."""
    return view.pitch.half_length - 2, 0.2 * view.ball.y


vary = {"keeper": ["sway", "intercept", "charge", shadow], "keeper.speed": [2, 4, 6, 8, 10]}
results = soccer.run(soccer.Experiment(name="custom_keeper", shooter="near", vary=vary, runs=RUNS))
print(results.summary[["keeper", "keeper.speed", "success_rate", "low", "high"]])
soccer.figures.save(soccer.figures.sweep_lines(results), results.folder / "keepers.png")
