# With a replay.capacity below the run's length, keeps an even sample of the run, not only its end.
name: reservoir
_target_: trl_crl.replay.ReservoirMixture
