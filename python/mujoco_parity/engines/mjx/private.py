"""Every private name of MJX that we use.

Where a newer release lacks a name, we do without it and the report says so.
"""

from collections.abc import Iterator
import contextlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from mujoco_parity.engines import guest

WARP_PACKAGE = 'mujoco.mjx.third_party.mujoco_warp'  # its copy of MJWarp
DEVICE_LOGGER = 'jax._src.xla_bridge'

_INNER = '_impl'


def inner(owner: Any) -> Any:
  """Returns the implementation's private part of a Model, Option or Data."""
  return getattr(owner, _INNER, owner)


def path(owner: Any, name: str) -> str | None:
  """Returns a field's path in a Model, Option or Data, for tree_replace."""
  for prefix, holder in (('', owner), (f'{_INNER}.', inner(owner))):
    if name in getattr(holder, '__dataclass_fields__', ()):
      return prefix + name
  return None


def warp_types() -> ModuleType | None:
  """Returns the module with the OverflowType of MJX's copy of MJWarp."""
  return sys.modules.get(f'{WARP_PACKAGE}._src.types')


@guest.shared
@contextlib.contextmanager
def copied_constants() -> Iterator[None]:
  """Lends MJX copies of the NumPy arrays in its integrators, such as RK4's.

  JAX keeps an array in the precision that it was first traced in, so one
  process could not otherwise trace the same array in both float32 and float64.
  """
  module = sys.modules[sys.modules['mujoco.mjx'].step.__module__]
  with contextlib.ExitStack() as stack:
    for name, value in list(vars(module).items()):
      if isinstance(value, np.ndarray):
        stack.enter_context(guest.attribute(module, name, value.copy()))
    yield


@guest.shared
@contextlib.contextmanager
def wide_masks() -> Iterator[None]:
  """Lets impl='warp' run a model with a contact sensor, or another late type.

  MJX 4.2.0 passes the model's sensor types to Warp as a bit mask, which then
  needs more than 32 bits. Warp keeps such a number for its callback, and also
  makes it an operand of XLA's call, which JAX refuses and nothing reads.
  """
  import jax

  original = jax.ffi.ffi_call

  def ffi_call(*arguments: Any, **options: Any) -> Any:
    call = original(*arguments, **options)

    def narrowed(*operands: Any, **attributes: Any) -> Any:
      if 'call_id' in attributes:  # it is Warp's
        operands = tuple(
          0 if isinstance(each, int) and each >= 2**31 else each
          for each in operands
        )
      return call(*operands, **attributes)

    return narrowed

  with guest.attribute(jax.ffi, 'ffi_call', ffi_call):
    yield
