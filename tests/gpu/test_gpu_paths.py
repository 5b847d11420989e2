import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_gpu_paths():
    checks = Path(__file__).with_name("checks.py")
    command = [sys.executable, "-m", "pytest", "-n0", "-p", "no:cacheprovider", "--tb=short", checks]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
