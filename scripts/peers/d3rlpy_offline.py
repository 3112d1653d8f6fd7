"""Times the gradient steps of d3rlpy's BC or IQL on a Minari dataset's arrays, for benchmark_offline.py."""

import json
import sys
import time

import d3rlpy
import numpy as np
import torch

algo, arrays, hidden, batch_size, threads, seconds = json.loads(sys.argv[1])
torch.set_num_threads(threads)
data, encoder = d3rlpy.dataset.MDPDataset(**np.load(arrays)), d3rlpy.models.VectorEncoderFactory(hidden)
shared = {"batch_size": batch_size, "observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
networks = dict.fromkeys((f"{name}_encoder_factory" for name in ("actor", "critic", "value")), encoder)
config = (
    d3rlpy.algos.IQLConfig(**shared, **networks)
    if algo == "iql"
    else d3rlpy.algos.BCConfig(**shared, encoder_factory=encoder, policy_type="stochastic")
)
quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
marks = []
for _ in config.create().fitter(data, n_steps=10**8, n_steps_per_epoch=200, **quiet):
    marks.append(time.perf_counter())
    if marks[-1] > marks[0] + seconds:
        break
print(200 * (len(marks) - 1) / (marks[-1] - marks[0]))
