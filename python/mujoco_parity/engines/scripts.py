"""A backend's part of the script that reproduces a finding without our package.

A template is a file of sections, each under a line `#: NAME`. A backend's is
the script.py.tmpl in its folder:

  imports         every import, among them pathlib, sys, mujoco and numpy as np
  run             the start of run_backend(mjm, state), which loads the state
  call            lines that call $call once
  rollout         in their place, lines that take a step for each of CONTROLS
  getter          the first line of run_backend's function get(name)
  get             the rest of both; `get` returns a field's numbers, flat
  efc_J           optional: first lines of `get`, that return efc_J dense
  efc_J functions optional: what those lines call
  dense jacobian  optional: lines that read a dense ten_J or actuator_moment

It may also replace a section of commands/reduce/script.py.tmpl.
"""

import abc
from collections.abc import Mapping
import pathlib
import re
from typing import Any, NamedTuple

import mujoco


class Options(NamedTuple):
  """How the user had the backend run."""

  device: str | None = None
  nconmax: int | None = None
  njmax: int | None = None
  extra: Mapping[str, str] = {}  # as in backend.Options


class Writer(abc.ABC):
  """The `Writer` of a backend's script.py, which does not import the engine."""

  sections: Mapping[str, str]
  # The modules that the engine imports, which a script's name must not shadow.
  modules: tuple[str, ...]

  @abc.abstractmethod
  def slots(
    self, name: str, mjm: mujoco.MjModel, options: Options
  ) -> dict[str, Any]:
    """Returns what fills the sections' own $slots, for the backend `name`."""


def sections(module_file: str) -> dict[str, str]:
  """Returns the sections of the template that lies beside a module."""
  text = pathlib.Path(f'{module_file}.tmpl').read_text()
  parts = re.split(r'^#: (.*)\n', text, flags=re.MULTILINE)
  return dict(zip(parts[1::2], parts[2::2], strict=True))
