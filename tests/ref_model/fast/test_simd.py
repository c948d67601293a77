"""The kernels' own tests again, compiled for other instruction sets than this processor's best."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

ROOT = Path(__file__).parents[3]
FAST = "tests/ref_model/fast"


def run_tests(feature, cache, *selection):
    if not get_host_cpu_features().get(feature):
        pytest.skip(f"this processor lacks {feature}")
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": f"+{feature}", "NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "pytest", "-q", *selection]
    subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=True, timeout=600)


def test_the_reference_with_avx2(tmp_path):
    run_tests("avx2", tmp_path, f"{FAST}/test_kernel.py", "-k", "every_pair or several_batches or overflow")


@pytest.mark.long
@pytest.mark.parametrize("feature", ["avx512bw", "avx2", "ssse3", "sse2"])
def test_every_kernel_with_each_instruction_set(feature, tmp_path):
    run_tests(feature, tmp_path, f"{FAST}/test_kernel.py", f"{FAST}/test_rounding.py", "tests/bmyolo/kernels")
