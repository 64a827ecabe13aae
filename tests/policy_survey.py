"""Counts the verdicts of `policy` on a sound backend, over many seeds."""

import collections

from absl import app
from absl import flags

from mujoco_parity import progress
from tests import walking

_BACKEND = flags.DEFINE_string('backend', 'warp', 'The backend.')
_SEEDS = flags.DEFINE_integer('seeds', 100, 'How many comparisons.')
_EPISODES = flags.DEFINE_integer('episodes', 128, 'In each.')
_STEPS = flags.DEFINE_integer('steps', 100, 'Of an episode.')
_FLAILING = flags.DEFINE_bool('flailing', False, 'Run a policy that falls.')


def main(_):
  progress.LOGGER.propagate = False
  verdicts, off_zero = collections.Counter(), 0
  for seed in range(_SEEDS.value):
    (result,) = walking.compare(
      policy=walking.flailing() if _FLAILING.value else walking.walker.Policy,
      terminate=walking.walker.fell,
      backend=_BACKEND.value,
      episodes=_EPISODES.value,
      steps=_STEPS.value,
      seed=seed,
      explain=False,
    ).results
    metrics = result.extra['policy']['metrics'].values()
    intervals = [each['interval'] for each in metrics]
    verdicts[result.verdict] += 1
    off_zero += any(low > 0 or high < 0 for low, high in intervals)
    print(f'seed {seed}: {result.verdict}; {result.reason or ""}', flush=True)
  print(f'{dict(verdicts)}; in {off_zero}, some interval leaves out 0')


if __name__ == '__main__':
  app.run(main)
