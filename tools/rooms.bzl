"""The folders of the Python package, in the order of docs/contributing.md."""

# Each imports only from those before it; //tests:structure_test holds them to that.
ROOMS = [
    "core",
    "io",
    "engines",
    "tasks",
    "judge",
    "levels",
    "arbiter",
    "explain",
    "report",
    "commands",
    "cli",
]
