"""Choosing and running the shipped vectors."""

import json
import math

from tvm_random.cli.verify import SHIPPED, fault_of
from tvm_random.verification.executor import Executor

FILES = {path.stem: path for path in SHIPPED}


def cases_of(name):
    return json.loads(FILES[name].read_text())["cases"]


def one_of_each_kind(name):
    cases = [
        case for case in cases_of(name) if case["expect"] != "error" and math.prod(case["expect"]["shape"]) < 10**5
    ]
    return list({(case["op"], *map(case["args"].get, ("partitionable", "engine"))): case for case in cases}.values())


def failures(cases, target):
    executor = Executor(target)
    return [(case, fault) for case in cases if (fault := fault_of(case, executor))]
