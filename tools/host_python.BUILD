load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")
load("@rules_python//python/cc:py_cc_toolchain.bzl", "py_cc_toolchain")

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "headers",
    hdrs = glob(["include/**/*.h"]),
    includes = ["include"],
)

py_runtime(
    name = "runtime",
    files = ["venv/pyvenv.cfg"],
    interpreter = "venv/bin/python",
    python_version = "PY3",
    stub_shebang = "#!%{executable} -IS",
)

py_runtime_pair(
    name = "runtimes",
    py3_runtime = ":runtime",
)

py_cc_toolchain(
    name = "extensions",
    headers = ":headers",
    python_version = "%{version}",
)
