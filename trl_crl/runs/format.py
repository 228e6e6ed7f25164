"""What writers and readers of a run directory agree on."""

FORMAT = 1

# Top-level config keys that say where and how a run executes, not which experiment it is.
MACHINE_KEYS = (
    "run_dir",
    "runs_root",
    "device",
    "threads",
    "compile",
    "checkpoint_seconds",
    "logger",
    "progress",
    "report",
    "workers",
)
