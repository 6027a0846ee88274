"""Smoke test of the exploration suite, on tasks that need no third-party environment."""

import json

from benchmarks.exploration.cli import main


def test_suite_runs_resumes_survives_a_failure_and_reports(tmp_path, capsys):
    output_path = tmp_path / "results.jsonl"
    arguments = ["--seeds", "1", "--steps", "28", "--output", str(output_path), "--tasks"]
    arguments += ["deepsea14-noise", "continuous-deepsea10-index", "--agents", "ours", "dqn-tuned"]

    assert main([*arguments, "--set", "unknown_argument=1"]) == 1
    assert "unknown_argument" in capsys.readouterr().err
    assert main([*arguments, "--set", "gamma=0.9"]) == 0
    assert "2 runs to execute, 1 already stored" in capsys.readouterr().out

    rows = [json.loads(line) for line in output_path.read_text().splitlines()]
    assert [(row["task"], row["label"], row["steps"], row["solved"]) for row in rows] == [
        ("deepsea14-noise", "dqn-tuned", 28, False),
        ("deepsea14-noise", "ours gamma=0.9", 28, False),
        ("continuous-deepsea10-index", "ours gamma=0.9", 28, False),
    ]
    assert main(["--report", str(output_path)]) == 0
    report = capsys.readouterr().out
    assert "| task | metric | target | dqn-tuned | ours gamma=0.9 |" in report
    assert "| >2, 0/1 | >2, 0/1 |" in report
