"""Lets pytest run the tests, which are written for absltest and Bazel."""

from absl import flags


def pytest_configure():
  # absltest.main would do this; create_tempdir reads a flag
  flags.FLAGS.mark_as_parsed()
