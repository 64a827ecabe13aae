"""CPU MuJoCo, whole or stage by stage: the installed one or our builds."""
