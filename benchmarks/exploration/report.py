"""Markdown tables of results: medians with ranges, by task and agent label."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from benchmarks.exploration.results import Row
from benchmarks.exploration.tasks import TASKS, Task


class Measurement(NamedTuple):
    """A value, or a lower bound if `is_censored`. Censored measurements sort last."""

    is_censored: bool
    value: float

    def __str__(self) -> str:
        number = f"{self.value:,.0f}" if abs(self.value) >= 100 else f"{self.value:.3g}"
        return f">{number}" if self.is_censored else number


def get_metric_measurement(row: Row) -> Measurement:
    """Return the row's metric, censored at its budget if the task was not solved."""
    return Measurement(row["solved"] is False, row["value"])


def _get_first_success_measurement(row: Row) -> Measurement:
    episode = row["first_success_episode"]
    return Measurement(episode is None, episode or row["episodes"])


def format_summary(measurements: Iterable[Measurement]) -> str:
    """Return "median (minimum to maximum)". A median that uses a censored value is censored."""
    ordered = sorted(measurements)
    if any(math.isnan(measurement.value) for measurement in ordered):
        return "nan"
    middle = ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1]
    median = Measurement(middle[-1].is_censored, fmean(entry.value for entry in middle))
    if str(ordered[0]) == str(ordered[-1]):
        return str(median)
    return f"{median} ({ordered[0]} to {ordered[-1]})"


def _format_metric_cell(rows: list[Row]) -> str:
    summary = format_summary(map(get_metric_measurement, rows))
    if rows[0]["solved"] is None:
        return f"{summary}, n={len(rows)}"
    return f"{summary}, {sum(row['solved'] for row in rows)}/{len(rows)}"


def _format_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    all_lines = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in all_lines)


def format_task_list(tasks: Iterable[Task]) -> str:
    """Return a table that describes `tasks`."""
    lines = [
        (t.name, t.family, "yes" if t.quick else "", f"{t.steps:,}", t.metric.description, t.target)
        for t in tasks
    ]
    return _format_table(["task", "family", "quick", "steps", "metric", "target"], lines)


def format_report(rows: Sequence[Row]) -> str:
    """Return tables of the metric, the first success, the final evaluation and the CPU time."""
    labels = list(dict.fromkeys(row["label"] for row in rows))
    task_order = {name: index for index, name in enumerate(TASKS)}
    groups: dict[tuple[str, str, str], dict[str, list[Row]]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: task_order.get(row["task"], len(TASKS))):
        task, title = TASKS.get(row["task"]), row["task"]
        if task is None or row["budget"] != task.steps:
            title += f" ({row['budget']:,} steps)"
        group = groups[title, row["metric"], task.target if task else ""]
        group.setdefault(row["label"], []).append(row)

    def format_section(
        heading: str, format_cell: Callable[[list[Row]], str], column_count: int = 1
    ) -> str:
        lines = [
            [
                *columns[:column_count],
                *(format_cell(group[label]) if label in group else "" for label in labels),
            ]
            for columns, group in groups.items()
        ]
        header = [*("task", "metric", "target")[:column_count], *labels]
        return f"## {heading}\n\n{_format_table(header, lines)}"

    def summarize_field(name: str) -> Callable[[list[Row]], str]:
        return lambda rows: format_summary(Measurement(False, row[name]) for row in rows)

    def summarize_first_success(rows: list[Row]) -> str:
        if rows[0]["evaluations"][-1]["success_rate"] is None:
            return ""
        return format_summary(map(_get_first_success_measurement, rows))

    sections = [
        "Medians over seeds, with ranges. `>N` is censored: the run reached its budget of N "
        "without solving the task. `k/n` is the number of solved runs out of n.",
        format_section("Metric", _format_metric_cell, column_count=3),
        format_section("First successful training episode", summarize_first_success),
        format_section(
            "Return of the deterministic policy at the end", summarize_field("final_return")
        ),
        format_section("CPU seconds of training", summarize_field("cpu_seconds")),
    ]
    return "\n\n".join(sections)
