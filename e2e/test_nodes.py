"""Nodes, and several control-plane processes on one PostgreSQL."""

import os
import signal

from cluster import Member, cluster_on
from services import PULT, eventually, free_port

GATED = 'cd "$0"; echo run >> runs; until [ -e gate ]; do sleep 0.05; done; echo finished'


def test_a_frozen_process_loses_its_links_and_their_work_goes_on_elsewhere(postgres, tmp_path):
    with cluster_on(postgres.new_database(), tmp_path) as cluster:
        mesh_port = f"127.0.0.1:{free_port()}"
        cluster.serve("leader", "--mesh-listen", mesh_port)
        api, admin = cluster.serve("api", "--role", "api"), cluster.admin()

        def start_node(name, *args):
            command = [PULT, "node", "--data", "data", "--control-plane", api.url, *args]
            variables = {"PULT_TOKEN": admin.run("machine", "add", name), "PATH": os.environ["PATH"]}
            cluster.members.append(Member(command, tmp_path / name, "", variables))
            cluster.members[-1].spawn()
            return cluster.members[-1]

        def expect_contact(name, is_connected):
            def check():
                assert admin.json("get", "machine", name)["state"]["connected"] == is_connected

            eventually(check, seconds=60)

        def expect_result(status):
            def check():
                assert admin.json("get", "job", "j")["state"]["results"][0]["status"] == status

            eventually(check, seconds=60)

        roaming, tied = start_node("roaming", "--mesh-peer", mesh_port), start_node("tied")
        expect_contact("roaming", True)
        expect_contact("tied", True)
        # The leader runs the job, and the other process holds the link.
        job = ["--id", "j", "--machine", "roaming", "--timeout", "2m", "--no-wait"]
        admin.run("job", "run", *job, "--", "sh", "-c", GATED, tmp_path)
        expect_result("running")

        api.send(signal.SIGSTOP)
        (tmp_path / "gate").touch()
        expect_contact("tied", False)
        expect_result("succeeded")
        assert "nothing moved for 15s" in roaming.log()
        assert "finished" in admin.run("job", "logs", "j")

        api.send(signal.SIGCONT)
        expect_contact("tied", True)
        assert admin.json("get", "machine", "roaming")["state"]["connected"]
        assert (tmp_path / "runs").read_text() == "run\n"
        assert tied.process.poll() is None
