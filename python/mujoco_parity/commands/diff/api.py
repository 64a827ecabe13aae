"""The public function."""

from collections.abc import Callable, Sequence
from typing import Any

from mujoco_parity import files
from mujoco_parity.commands.diff import run
from mujoco_parity.io import models
from mujoco_parity.report import envelope


def diff(
  trained: Any,
  deployed: Any,
  policy: Callable[..., Any] | files.PathLike | None = None,
  *,
  arguments: Sequence[str] = (),
  model: models.Source | None = None,
  episodes: int | None = None,
  steps: int | None = None,
  mend: bool = True,
  time_limit: float = 60,
  seed: int = 0,
  device: str | None = None,
) -> envelope.Report:
  """Finds what differs between training and deployment.

  Args:
    trained: a task: an environment of Playground or mjlab, playground:NAME,
      mjlab:NAME or FILE.py:NAME. Or a model: a path, an MjModel or an MjSpec.
    deployed: a model or a task; or, against a task, the path of a Python script
      or of a log in .npz or .csv. A script is run, several times.
    policy: a checkpoint, or a function from a batch of observations to actions.
      For a model, it finds the differences that cost the policy its return. For
      a script or a log, it tells whether that runs the same network.
    arguments: for a script, those of its command line.
    model: for a log, the one that its program ran; by default the task's.
    episodes: for a model and a policy, how many to run on each model.
    steps: of each of those episodes.
    mend: whether to run a script again with its findings mended.
    time_limit: the seconds after which a script that makes no progress hangs,
      and after which a search ends with what it has.
    seed: of the episodes, and of how a script is probed.
    device: where the task's own code runs: 'cpu' or 'cuda:N'.

  Returns:
    The report. Each finding has a `stage`, a `field`, an `element`, `entries`
    and a `relation`.

  Raises:
    InputError: if an argument cannot be used, or if the script crashes, hangs
      or never calls a network.
  """
  return run.compare(
    run.Inputs(
      trained, deployed, policy, arguments, model, episodes, steps, mend,
      time_limit, seed, device,
    )
  )  # fmt: skip
