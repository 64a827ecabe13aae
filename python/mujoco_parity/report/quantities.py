"""Numbers with their units, as the tables print them."""

NONE = '-'


def number(value: float | None, scale: float = 1) -> str:
  """Returns three significant digits, with no exponent for large values."""
  if value is None:
    return NONE
  value *= scale
  return f'{value:,.0f}' if abs(value) >= 999.5 else f'{value:.3g}'


def milliseconds(seconds: float, first: float | None) -> str:
  """Returns a time, and its ratio to another if there is one."""
  return number(seconds, 1e3) + _ratio(seconds, first)


def mebibytes(size: int | None, first: int | None = None) -> str:
  """Returns a size, and its ratio to another if there is one."""
  return NONE if size is None else number(size, 2**-20) + _ratio(size, first)


def _ratio(value: float, first: float | None) -> str:
  return f' ({value / first:.2f}x)' if first else ''
