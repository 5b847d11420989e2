"""Commands as a cluster treats them. Jobs import this by name."""

import os
import subprocess
import time

from tempo_agents.cli import run_command


def slurm(*command):
    """Have Slurm act on this job, and wait for it."""
    subprocess.run([*command, os.environ["SLURM_JOB_ID"]], check=True)
    time.sleep(120)
    raise AssertionError(f"The job outlived {command}.")


def run_with_a_requeue(argv):
    """After its first checkpoint, training runs out of time and a fit is pre-empted."""
    from tempo_agents.experiments import online
    from tempo_agents.world_models.training import optimisation

    def then(module, *command):
        def save_and_stop(*arguments, save=module.save_progress):
            save(*arguments)
            slurm(*command)

        module.save_progress = save_and_stop

    if "SLURM_RESTART_COUNT" not in os.environ:
        optimisation.CHECKPOINT_EVERY = 2
        then(optimisation, "scancel", "--signal=USR2")
        then(online, "scontrol", "requeue")
    run_command(argv)


def run_and_be_cancelled(argv):
    slurm("scancel")
