"""A recorded float32 trajectory, with all that is needed to run it again."""

from collections.abc import Mapping
import os
from typing import NamedTuple

import numpy as np

from mujoco_parity import errors
from mujoco_parity import files
from mujoco_parity.core import batch
from mujoco_parity.core import states as states_lib
from mujoco_parity.core.record import Peak
from mujoco_parity.core.states import States
from mujoco_parity.io import archives

FORMAT = archives.Format('mujoco-parity baseline', 1)


class Fingerprints(NamedTuple):
  """What a trajectory depends on, besides its inputs."""

  build: Mapping[str, str]
  model: Mapping[str, str]  # a hash of each parameter


class Baseline(NamedTuple):
  plan: States  # the first state, and the driving parts of every step
  trajectory: batch.Batch  # the arrays after each step
  peak: Peak  # the contacts and rows that its buffers were sized for
  fingerprints: Fingerprints


def save(path: files.PathLike, baseline: Baseline) -> None:
  inputs = {
    name: values if name in states_lib.DRIVING else values[:1]
    for name, values in baseline.plan.parts.items()
  }
  FORMAT.save(
    path,
    {'peak': baseline.peak, **baseline.fingerprints._asdict()},
    {'plan': inputs, 'trajectory': baseline.trajectory},
  )


def load(path: files.PathLike) -> Baseline:
  if not os.path.exists(path) or not os.path.getsize(path):
    raise errors.InputError(f'no baseline in {path} yet; --update records one')
  header, groups = FORMAT.load(path)
  try:
    steps = len(groups['trajectory']['qpos'])
    plan = {
      name: np.resize(values, (steps, values.shape[1]))
      for name, values in groups['plan'].items()
    }
    return Baseline(
      States(plan),
      dict(groups['trajectory']),
      Peak(*header['peak']),
      Fingerprints(dict(header['build']), dict(header['model'])),
    )
  except (LookupError, TypeError, ValueError) as error:
    raise errors.InputError(
      f'the baseline {path} is damaged: {error!r}'
    ) from error
