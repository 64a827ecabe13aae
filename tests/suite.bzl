"""Declares a test with the dependencies that its imports call for."""

load("@test_needs//:needs.bzl", "NEEDS")
load("//tools:python.bzl", "python_test")
load("//tools:rooms.bzl", "ROOMS")

# Bazel's timeouts are 1, 5, 15 and 60 minutes. A cold cache sets those of the
# later tiers: whichever test comes first compiles the kernels that all share.
_LIMITS = {
    "pure": ("small", "short"),
    "quick": ("small", "moderate"),
    "native": ("medium", "moderate"),
    "standard": ("medium", "long"),
    "scheduled": ("large", "eternal"),
}

_BASE_MODULES = ("_version", "errors", "files", "progress")

# The packages that come with a helper.
_HELPER_PACKAGES = {
    "tests.browser": "@pypi_browser//:packages",
    "tests.menagerie": "@pypi_playground//:packages",
    "tests.robots": "@pypi_robots//:packages",
}

def _library(name):
    """Returns the library that holds a name such as `mujoco_parity.io`."""
    package, _, part = name.partition(".")
    if package == "tests":
        # What is in a folder, such as cases/live.py, comes with the samples.
        return ":{}_helper".format(part if part + ".py" in NEEDS else "samples")
    if part in _BASE_MODULES:
        return "//python:base"

    # The public functions import their commands when they are first used.
    return "//python:" + (part if part in ROOMS else ROOMS[-1])

def _uses_engines(src):
    libraries = [_library(name) for name in NEEDS[src]]
    return any(["//python:" + room in libraries for room in ROOMS[ROOMS.index("engines"):]])

def dependencies(src):
    """Returns the rooms, helpers and helpers' packages that a file needs.

    Args:
      src: a Python file of this package.

    Returns:
      A list of labels.
    """
    labels = [_library(name) for name in NEEDS[src]]
    labels += [label for name, label in _HELPER_PACKAGES.items() if name in NEEDS[src]]
    return {label: None for label in labels + [":samples_helper"]}.keys()

def has_scheduled_cases(src):
    return "tests.tiers" in NEEDS[src]

def tiered_test(name, src, tier, packages, files = {}, inputs = []):
    """Declares the test of one file.

    Args:
      name: of the test.
      src: its file.
      tier: `quick`, `native`, `standard` or `scheduled`; see BUILD.bazel.
      packages: the lock sets that it runs on.
      files: for each environment variable, the labels whose paths it lists.
      inputs: other files that it reads.
    """
    data = []
    if _uses_engines(src):
        # The quick tier does without the two builds of MuJoCo from source.
        data = ["//python:host" if tier == "quick" else "//python:native"]
    if "tests.browser" in NEEDS[src]:
        files = files | {"MUJOCO_PARITY_CHROMIUM": ["@chromium"]}
    size, timeout = _LIMITS["pure" if tier == "quick" and not data else tier]
    python_test(
        name = name,
        size = size,
        timeout = timeout,
        src = src,
        data = data + inputs,
        env = {"MUJOCO_PARITY_SCHEDULED": "1"} if tier == "scheduled" else {},
        files = files,
        tags = {"quick": ["quick"], "scheduled": ["manual"]}.get(tier, []),
        deps = {label: None for label in packages + dependencies(src)}.keys(),
    )
