"""Measuring each case of a benchmark in a new process, so that its peak memory is its own."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

Figures = dict[str, Any]


def answered_one_case(about: str | None, cases: Mapping[str, Any], measure: Callable) -> bool:
    """If the command line names a case, measure it here and print its figures."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--case", choices=cases, help="measure one case here, and print JSON")
    if case := parser.parse_args().case:
        print(json.dumps(measure(cases[case])))
    return bool(case)


def measured_apart(module: str, case: str) -> Figures:
    """The figures that a new process of the benchmark `module` gives for `case`."""
    command = [sys.executable, "-m", module, "--case", case]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(output.splitlines()[-1])
