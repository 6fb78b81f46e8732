"""A first load gives the same types and rows, however it is cut into windows."""

import csv
import io
import random
import shutil

import pytest
from conftest import lines

SCALARS = [
    *(1, -20, 0.5, 1e300, 2**70, True, None, "x", "", "7", "é\n", "NA", "1,5", "true"),
    *("2026-01-02", "2026-01-02T03:04:05Z", "2026-01-02 03:04:05", "25/12/2026"),
]


def value(rng, usual, depth):
    own = rng.choice([*SCALARS, [], {}]) if rng.random() < 0.03 else usual
    if own == [] and depth < 2:
        return [value(rng, 1, depth + 1) for _ in range(rng.randrange(3))]
    if own == {} and depth < 2:
        return {key: value(rng, "x", depth + 1) for key in rng.choices("abAc", [50, 20, 1, 1], k=2)}
    return own


def text_of(seed):
    rng = random.Random(seed)
    usual = {key: rng.choice([*SCALARS, [], {}]) for key in ["a", "b", "c", "d", "rare", "A"]}
    if seed % 3 == 0:
        out = io.StringIO()
        csv.writer(out).writerows(
            [usual, *([value(rng, own, 2) for own in usual.values()] for _ in range(200))]
        )
        return out.getvalue()
    keys = [rng.choices(list(usual), [9, 9, 9, 9, 0.3, 0.1], k=6) for _ in range(200)]
    return lines(*({key: value(rng, usual[key], 0) for key in own} for own in keys))


@pytest.mark.parametrize("seed", range(24))
def test_windows_change_nothing(project, seed):
    project.write("a.txt", text_of(seed))
    results = []
    for size in (1 << 20, 20_000, 300):
        shutil.rmtree(project.root / ".skippr", ignore_errors=True)
        project.configure(buffer_threshold_bytes=size)
        project.sync()
        results.append((project.run("schema").stdout, project.rows(), len(project.dead_letters())))
    assert results[0] == results[1] == results[2]
