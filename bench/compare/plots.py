"""Curves on logarithmic axes, drawn by gnuplot."""

import shutil
import subprocess
from pathlib import Path

from rig import RoundError

Curves = dict[str, list[float]]

# By the first word of a curve's name. Those with colour blindness can tell them apart.
COLOURS = {"Shunt": "#0072b2", "UCX": "#d55e00", "gRPC": "#009e73", "Cap'n": "#cc79a7"}


def style(name: str) -> str:
    dashes = 1 if name.endswith("shm") else 2
    colour = COLOURS[name.replace(",", " ").split()[0]]
    return f'with lines lw 2.5 dt {dashes} lc rgb "{colour}" title "{name}" noenhanced'


def script(path: Path, labels: tuple[str, str], points: list[int], curves: Curves) -> str:
    target = str(path).replace("'", "''")
    lines = [
        "set encoding utf8",
        'set terminal svg size 820,420 font "sans-serif,13" background rgb "white"',
        f"set output '{target}'",
        'set logscale x 2; set logscale y 10; set format x "%.0b%B"; set format y "%g"',
        f"set xrange [{points[0]}:{points[-1]}]; set xtics {2 if len(points) < 12 else 4}",
        'set grid lc rgb "#cccccc"; set key outside right top Left reverse',
        f'set xlabel "{labels[0]}"; set ylabel "{labels[1]}"',
        "plot " + ", ".join(f"'-' {style(name)}" for name in curves),
    ]
    for values in curves.values():
        lines += [*(f"{x} {y}" for x, y in zip(points, values)), "e"]
    return "\n".join(lines) + "\n"


def draw(path: Path, labels: tuple[str, str], points: list[int], curves: Curves) -> None:
    if not shutil.which("gnuplot"):
        print(f"  {path} is not drawn: gnuplot was not found")
        return
    text = script(path, labels, points, curves)
    done = subprocess.run(["gnuplot"], input=text, encoding="utf-8", capture_output=True)
    if done.returncode != 0:
        raise RoundError(f"gnuplot: {done.stderr.strip()}")
    print(f"  drawn in {path}", flush=True)
