"""Run the exploration suite, or report its results.

    python -m benchmarks.exploration --tasks deepsea minigrid --agents ours dqn-tuned \\
        --seeds 3 --jobs 2 --output runs/exploration.jsonl
    python -m benchmarks.exploration --report runs/exploration.jsonl

Third-party environments and the bsuite agent need the `benchmarks` extra. The dmc family also needs
`pip install --no-deps dm-control`, which omits labmaze: that has no wheel for Python 3.14.
"""

import argparse
import ast
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.exploration.agents import AGENTS, supports_task
from benchmarks.exploration.hyperparameters import ABLATIONS
from benchmarks.exploration.report import format_report, format_task_list, get_metric_measurement
from benchmarks.exploration.results import append_row, load_rows
from benchmarks.exploration.tasks import Task, select_tasks
from benchmarks.exploration.training import Run
from benchmarks.exploration.workers import execute_runs


def _parse_assignment(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if name.isidentifier():
        try:
            return name, ast.literal_eval(value)
        except ValueError, SyntaxError:
            if value.isidentifier() and value.lower() not in ("true", "false", "none", "inf"):
                return name, value
    raise argparse.ArgumentTypeError(f"expected NAME=VALUE with a Python literal, got {text!r}")


def _parse_positive_int(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.exploration",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--size", choices=["quick", "full"], default="quick", help="default: quick")
    add("--tasks", nargs="+", default=[], help="task names, globs, or families (limited by --size)")
    add("--agents", nargs="+", choices=AGENTS, default=["ours"], help="default: ours")
    add("--seeds", type=_parse_positive_int, default=3, help="number of seeds (default: 3)")
    add("--first-seed", type=int, default=0, help="default: 0")
    add(
        "--set",
        nargs="+",
        action="extend",
        type=_parse_assignment,
        default=[],
        metavar="NAME=VALUE",
        help="constructor arguments of 'ours', as Python literals; a bare word is a string",
    )
    add("--ablate", action="store_true", help="also run 'ours' with each mechanism removed")
    add("--tag", default="", help="suffix of the label of 'ours', such as a version of the code")
    add("--steps", type=_parse_positive_int, help="replaces every task's budget (simulator steps)")
    add("--device", default="cpu", help="torch device (default: cpu)")
    add("--jobs", type=_parse_positive_int, default=1, help="worker processes of one thread each")
    add("--output", type=Path, help="JSON Lines file to append to; runs already in it are skipped")
    add("--report", nargs="+", type=Path, metavar="FILE", help="print tables of these results")
    add("--list", action="store_true", help="print the selected tasks")
    return parser


def _plan_runs(args: argparse.Namespace, tasks: list[Task]) -> list[Run]:
    """Return the runs in seed-major order, so that partial results cover every task."""
    runs = []
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        for task in tasks:
            for agent in dict.fromkeys(args.agents):
                overrides, tag = (dict(args.set), args.tag) if agent == "ours" else ({}, "")
                ablations = [{}, *ABLATIONS] if args.ablate and agent == "ours" else [{}]
                runs += [
                    Run(task.name, agent, seed, args.steps, overrides | ablation, tag, args.device)
                    for ablation in ablations
                    if supports_task(agent, task)
                    and not (task.continuous and "repeat_penalty" in ablation)
                ]
    return runs


def _run_suite(runs: list[Run], job_count: int, output_path: Path | None) -> int:
    """Execute the runs that `output_path` lacks, print the report and return the exit status."""
    rows = {}
    if output_path:
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.touch()
        rows = load_rows([output_path])
    pending = [run for run in runs if run.key not in rows]
    print(f"{len(pending)} runs to execute, {len(runs) - len(pending)} already stored.", flush=True)
    failure_count = 0
    for run, result in execute_runs(pending, job_count):
        title = f"{run.task} | {run.key.label} | seed {run.seed}"
        if isinstance(result, BaseException):
            failure_count += 1
            print(f"{title} | FAILED", file=sys.stderr)
            traceback.print_exception(result)
            continue
        rows[run.key] = result
        if output_path:
            append_row(output_path, result)
        print(
            f"{title} | {get_metric_measurement(result)} ({result['metric']}) | "
            f"final return {result['final_return']:.4g} | {result['cpu_seconds']:.0f} CPU s "
            f"+ {result['eval_cpu_seconds']:.1f} evaluating",
            flush=True,
        )
    if finished := [rows[run.key] for run in runs if run.key in rows]:
        print(f"\n{format_report(finished)}")
    if failure_count:
        print(f"{failure_count} of {len(pending)} runs failed.", file=sys.stderr)
    return int(failure_count > 0)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status, which is 1 if any run failed."""
    parser = _create_parser()
    args = parser.parse_args(argv)
    try:
        tasks = select_tasks(args.tasks, "full" if args.report else args.size)
        stored_rows = load_rows(args.report or []).values()
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if args.list:
        print(format_task_list(tasks))
        return 0
    if args.report:
        names = {task.name for task in tasks}
        print(format_report([row for row in stored_rows if not args.tasks or row["task"] in names]))
        return 0
    if (args.set or args.tag) and "ours" not in args.agents:
        parser.error(f"--set and --tag apply only to 'ours', but --agents is {args.agents}.")
    if not (runs := _plan_runs(args, tasks)):
        parser.error(f"none of --agents {args.agents} supports any of the selected tasks.")
    return _run_suite(runs, args.jobs, args.output)
