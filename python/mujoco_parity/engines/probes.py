"""What can be seen of a backend's own code as it runs."""

import abc
import contextlib
import importlib
from typing import NamedTuple

import mujoco

from mujoco_parity.core import results
from mujoco_parity.core.states import States
from mujoco_parity.engines import backend
from mujoco_parity.engines import table


class Kernel(NamedTuple):
  """One compiled piece of an engine.

  Attributes:
    function: its source, as `FILE:LINE NAME`, with FILE from the package down.
    specialization: tells apart the kernels that are made from one function.
  """

  function: str
  specialization: str


class Probe(abc.ABC):
  """The `Probe` of a backend's probe.py."""

  @abc.abstractmethod
  def kernels_in_source(self) -> dict[str, int]:
    """Returns how many kernels each file of the installed engine defines."""

  @abc.abstractmethod
  def watching(self) -> contextlib.AbstractContextManager[set[Kernel]]:
    """Returns a context that gathers the kernels which are launched in it."""

  @abc.abstractmethod
  def preview(self, mjm: mujoco.MjModel, device: str | None) -> set[Kernel]:
    """Returns the kernels of a model's step, without compiling or running them.

    Raises:
      InconclusiveError: if the engine refuses the model.
    """

  @abc.abstractmethod
  def last_writer(
    self, engine: backend.Backend, state: States, finding: results.Finding
  ) -> str | None:
    """Returns the function that last wrote a finding's number in one state."""


def find(name: str) -> Probe | None:
  """Returns a backend's probe, if it has one. This imports the engine."""
  if not (row := table.ROWS.get(name)) or not row.has_probe:
    return None
  return importlib.import_module(f'{__package__}.{row.folder}.probe').Probe()
