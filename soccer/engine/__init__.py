"""The compiled simulation. Training, evaluation, replay and environments call `step_episode`."""
