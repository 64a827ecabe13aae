"""CPU MuJoCo as a backend: our float32 build, or the installed one."""
