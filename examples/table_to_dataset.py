"""Turns a CSV or Parquet log with one row a step into a Minari dataset.

    python examples/table_to_dataset.py log.csv plant/boiler-v0 --observations level heat --actions valve
    greenroom train --dataset plant/boiler-v0 --algo iql

A row holds what was observed, the action then taken, and the reward that followed. The rows of an episode are
in the order of time, though episodes may be interleaved.
"""

import argparse
import warnings
from pathlib import Path

import minari
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete, Space
from minari.data_collector import EpisodeBuffer


def read(path: Path) -> pd.DataFrame:
    if path.suffix.lower() == ".parquet":
        return pd.read_parquet(path)
    table = pd.read_csv(path, sep=None, engine="python", encoding="utf-8-sig", skipinitialspace=True)
    return table.dropna(how="all").rename(columns=str.strip)


def episode_of(rows: pd.DataFrame, options: argparse.Namespace, action_space: Space) -> EpisodeBuffer:
    observations, actions = rows[options.observations].to_numpy(np.float32), rows[options.actions].to_numpy()
    has_terminated = bool(options.terminated and rows[options.terminated].iloc[-1])
    # Minari needs the observation after the last step. After a termination nothing is learned from it, so any
    # will do. An episode that was only cut off needs the true one, and so gives up its last row's step.
    steps = len(rows) if has_terminated else len(rows) - 1
    is_last = np.arange(steps) == steps - 1
    return EpisodeBuffer(
        observations=np.concatenate([observations, observations[-1:]])[: steps + 1],
        actions=actions[:steps].reshape(steps, *action_space.shape).astype(action_space.dtype),
        rewards=rows[options.reward].to_numpy(float)[:steps],
        terminations=is_last & has_terminated,
        truncations=is_last & (not has_terminated),
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("dataset", help="The new id.")
    for name in ("--observations", "--actions"):
        parser.add_argument(name, nargs="+", required=True, metavar="COLUMN")
    parser.add_argument("--reward", default="reward", metavar="COLUMN")
    parser.add_argument("--episode", default="episode", metavar="COLUMN")
    parser.add_argument("--terminated", metavar="COLUMN", help="1 where the task itself ended the episode.")
    parser.add_argument("--choices", type=int, help="For one action that is a choice from 0 up: how many.")
    options = parser.parse_args(arguments)

    table = read(options.table)
    numbers = [*options.observations, *options.actions, options.reward, *filter(None, [options.terminated])]
    for column in {options.episode, *numbers} - set(table.columns):
        parser.error(f"The table has no column {column!r}, only {list(table.columns)}.")
    table[numbers] = table[numbers].apply(pd.to_numeric, errors="coerce")
    for row, column in np.argwhere(table[[options.episode, *numbers]].isna())[:1]:
        parser.error(f"Row {table.index[row] + 1} lacks a value for {[options.episode, *numbers][column]!r}.")

    # The policy will stay within the range of the logged actions. Give the true bounds, if you know them.
    bounds = table[options.actions].agg(["min", "max"]).to_numpy(np.float32)
    action_space = Discrete(options.choices) if options.choices else Box(*bounds)
    episodes = [
        episode_of(rows, options, action_space) for _, rows in table.groupby(options.episode, sort=False)
    ]
    with warnings.catch_warnings(action="ignore"):  # About an author and an environment.
        dataset = minari.create_dataset_from_buffers(
            options.dataset,
            [episode for episode in episodes if len(episode)],
            observation_space=Box(-np.inf, np.inf, (len(options.observations),)),
            action_space=action_space,
        )
    print(f"Wrote {dataset.total_episodes:,} episodes with {dataset.total_steps:,} steps as {dataset.id}.")


if __name__ == "__main__":
    main()
