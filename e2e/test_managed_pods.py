"""Managed runs as pods, on a real cluster."""

from kube import USER
from pod_agents import installation, role
from services import PULT, eventually

SCRIPT = '#!/bin/sh\necho "started as $PULT_RUN with $PULT_TOKEN"\nexec /bin/sleep 600\n'


def test_a_run_gets_a_pod_then_another_and_leaves_nothing(kubernetes, tmp_path):
    shell = "--add", "/usr/bin/dash:/bin/sh", "--add", "/usr/bin/sleep:/bin/sleep"
    image = kubernetes.image("pult-with-shell", PULT, options=("--user", USER, *shell))
    (tmp_path / "script").write_text(SCRIPT)
    (tmp_path / "foreign").write_text("#!/no/such/loader\n")
    with installation(kubernetes, tmp_path) as pult:
        maker, binding = role(pult.namespace, pult.namespace, [("", ["pods"], ["create"])])
        maker["metadata"]["name"] = binding["metadata"]["name"] = binding["roleRef"]["name"] = "runs"
        kubernetes.apply(maker, binding)
        pult.stop()
        pult.start(PULT_RUN_SERVER=pult.url, PULT_RUN_IMAGE=image)
        selection = "-n", pult.namespace, "-l", "app.kubernetes.io/component=run"

        def kinds():
            return sorted(
                it["kind"] for it in kubernetes.get("pods,secrets,networkpolicies", *selection)["items"]
            )

        def has_started(times):
            log = pult.run("run", "logs", "r")
            assert log.count("started as r with (hidden)") == times, log

        pult.run("pipeline", "push", tmp_path / "script", "idle")
        pult.run("run", "start", "idle", "--id", "r", "--no-wait")
        eventually(lambda: has_started(1), seconds=90)
        kubernetes.kubectl("delete", "pods", *selection)
        eventually(lambda: has_started(2), seconds=90)
        assert kinds() == ["NetworkPolicy", "NetworkPolicy", "Pod", "Secret"]
        pult.run("run", "cancel", "r")
        assert kinds() == []

        pult.run("pipeline", "push", tmp_path / "foreign", "foreign")
        assert "cannot be run here" in pult.refusal("run", "start", "foreign")
        assert kinds() == []
