"""`pult demo --upstream`, with a real model."""

from services import run_pult


def demo(folder, *args, **variables):
    return run_pult(
        "demo", "--data", "data", "--listen", "127.0.0.1:0", "--exit", *args, folder=folder, **variables
    )


def answers(run):
    assert run.returncode == 0, run.stderr
    return [line for line in run.stdout.splitlines() if line.startswith("  < ")]


def test_the_demo_switches_between_echo_and_a_real_model(upstream, tmp_path):
    for is_real in False, True, False, True:
        args = ["--upstream", upstream.url] if is_real else []
        run = demo(tmp_path, *args, PULT_UPSTREAM_KEY=upstream.key)
        assert ["Paris" in answer for answer in answers(run)] == [is_real, is_real]
        assert ("echo adapter" in run.stdout) != is_real
        assert ("the model smol" in run.stdout) == is_real
        assert upstream.key not in run.stdout + run.stderr


def test_a_missing_upstream_key_is_named(upstream, tmp_path):
    run = demo(tmp_path, "--upstream", f"{upstream.url}/v1")
    assert run.returncode == 1
    assert "PULT_UPSTREAM_KEY" in run.stderr
