"""Says which buffer of a backend overflowed, and what to do about it."""

from mujoco_parity.core import results
from mujoco_parity.core.record import Overflow
from mujoco_parity.engines import backend


def explain(options: backend.Options, bits: int) -> tuple[str, results.Cause]:
  """Returns the reason for an inconclusive result, and its cause."""
  peak = options.peak
  needs = (
    f'MuJoCo needs up to {peak.contacts} contacts and {peak.rows} rows a state'
  )
  if bits & (Overflow.CONTACTS | Overflow.ROWS):
    full = {'nconmax': Overflow.CONTACTS, 'njmax': Overflow.ROWS}
    # the capacities that were too small, with their sizes if the user gave any
    small = {n: getattr(options, n) for n, bit in full.items() if bits & bit}
    listed = [n if size is None else f'{n}={size}' for n, size in small.items()]
    nconmax = 2 * max(peak.contacts, small.get('nconmax') or 1)
    njmax = 2 * max(peak.rows, small.get('njmax') or 1)
    # nor may a capacity that was enough shrink
    nconmax = max(nconmax, options.nconmax or 0)
    njmax = max(njmax, options.njmax or 0)
    return (
      f'a buffer overflowed: {", ".join(listed)}',
      results.Cause(
        'overflow',
        f'the backend reported the overflow; {needs}',
        f'use nconmax={nconmax} and njmax={njmax}, or more',
      ),
    )
  if bits & Overflow.HEIGHT_FIELD:
    return 'the height-field collider overflowed', results.Cause(
      'contact_cap',
      'the backend reported more cells under one geom than it can test',
      'use a coarser height field, or smaller geoms on it',
    )
  return 'a fixed buffer of the backend overflowed', results.Cause(
    'overflow',
    f'the backend reported the overflow; {needs}',
    'raise opt.contact_sensor_maxmatch if there are contact sensors; '
    'otherwise simplify the colliding meshes',
  )
